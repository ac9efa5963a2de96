#include "worker/stages/domains/routes.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_join.h"

namespace thaw::domains {
namespace {

// A domain that is half way up may still be sorted as down. In a closed frame, each has made less
// than this share of its largest motion from the baseline. No less, since paths cut corners.
constexpr double kClosedShare = 0.45;

// A domain that is up at both ends, and closes by this share on the way, makes a path indirect.
constexpr double kLeastClosing = 0.25;

double Closing(const States& states, const std::vector<int>& frames) {
  double closing = 0;
  for (size_t domain = 0; domain < states.domains.size(); ++domain) {
    const auto opening = [&](int map) { return states.Distance(domain, states.baseline, map); };
    if (std::min(states.of_map[frames.front()][domain], states.of_map[frames.back()][domain]) <= 0)
      continue;
    const double at_ends = std::min(opening(frames.front()), opening(frames.back()));
    for (const int map : frames) {
      if (states.damage[map].empty()) closing = std::max(closing, 1 - opening(map) / at_ends);
    }
  }
  return closing;
}

bool IsClosed(const States& states, int frame) {
  for (size_t domain = 0; domain < states.domains.size(); ++domain) {
    const auto opening = [&](int map) { return states.Distance(domain, states.baseline, map); };
    const double largest = opening(std::ranges::max(states.sound, {}, opening));
    if (states.domains[domain].count > 1 && opening(frame) >= kClosedShare * largest) return false;
  }
  return states.UpCount(frame) == 0;
}

std::string Describe(const States& states, int map, const std::vector<std::string>& names) {
  std::vector<std::string> raised;
  for (size_t domain = 0; domain < names.size(); ++domain) {
    const int state = states.of_map[map][domain];
    if (state <= 0) continue;
    raised.push_back(names[domain]);
    if (states.domains[domain].count > 2) absl::StrAppend(&raised.back(), " ", state);
  }
  if (raised.empty()) return states.CombinedName(map);
  return absl::StrCat(states.CombinedName(map), " (", absl::StrJoin(raised, ", "), ")");
}

Course CourseOf(const io::LandscapeIndex& index, int path, int first_map, const States& states) {
  Course course{.path = path, .representative = index.paths[path].representative};
  for (const io::LandscapeIndex::Frame& frame : index.paths[path].frames) {
    course.maps.push_back(first_map++);
    course.weights.push_back(1 / std::max(frame.neighbour_distance2, 1e-300));
  }
  const auto rank = [&](int map) { return std::pair(states.UpCount(map), states.of_map[map]); };
  if (rank(course.maps.back()) < rank(course.maps.front())) {
    std::ranges::reverse(course.maps);
    std::ranges::reverse(course.weights);
  }
  if (states.UpCount(course.maps.front()) <= 0) return course;
  course.closing = Closing(states, course.maps);
  double nearest = INFINITY;
  for (const int map : course.maps) {
    double squared = 0;
    for (size_t domain = 0; domain < states.domains.size(); ++domain) {
      squared += std::pow(states.Distance(domain, states.baseline, map), 2);
    }
    if (!IsClosed(states, map) || squared >= nearest) continue;
    nearest = squared;
    course.closed_map = map;
  }
  return course;
}

std::vector<double> MeanCurve(const Route& route, const States& states, int domain) {
  const bool any_representative = route.Tally().first > 0;
  std::vector<double> curve(route.densest().maps.size());
  for (size_t frame = 0; frame < curve.size(); ++frame) {
    double total = 0;
    for (const Course& course : route.courses) {
      const int map = course.maps[frame];
      if ((any_representative && !course.representative) || !states.damage[map].empty()) continue;
      curve[frame] += course.weights[frame] * states.Distance(domain, states.baseline, map);
      total += course.weights[frame];
    }
    curve[frame] /= total;
  }
  return curve;
}

}  // namespace

std::pair<int, int> Route::Tally() const {
  std::pair<int, int> tally;
  for (const Course& course : courses) {
    tally.first += course.representative;
    tally.second += course.representative && course.closed_map >= 0;
  }
  return tally;
}

std::vector<Route> FindRoutes(const io::LandscapeIndex& index, int first_frame,
                              const States& states, const std::vector<std::string>& domain_names) {
  std::vector<Route> routes;
  for (int path = 0; path < std::ssize(index.paths); ++path) {
    Course course =
        CourseOf(index, path, first_frame + path * index.paths[0].frames.size(), states);
    const std::string from = Describe(states, course.maps.front(), domain_names);
    const std::string to = Describe(states, course.maps.back(), domain_names);
    auto route = std::ranges::find_if(
        routes, [&](const Route& known) { return known.from == from && known.to == to; });
    if (route == routes.end()) route = routes.insert(route, {from, to});
    route->courses.push_back(std::move(course));
  }
  for (Route& route : routes) {
    std::ranges::stable_sort(route.courses, std::greater(), [&](const Course& course) {
      return index.paths[course.path].representativity;
    });
    for (size_t domain = 0; domain < domain_names.size(); ++domain) {
      route.mean_angstrom.push_back(MeanCurve(route, states, domain));
    }
  }
  // Those between different open states come first: they are what could be cooperative.
  std::ranges::stable_sort(routes, std::greater(), [&](const Route& route) {
    return std::pair(route.from != route.to, states.UpCount(route.densest().maps.front()));
  });
  return routes;
}

std::string Verdict(const Route& route, const io::LandscapeIndex& index) {
  const std::string subject = absl::StrCat("The densest path from ", route.from, " to ", route.to);
  const auto [representative, passing] = route.Tally();
  const bool passes = route.densest().closed_map >= 0;
  std::string course = "is direct: no frame of it comes close to all down";
  if (route.densest().closing >= kLeastClosing) {
    course = absl::StrCat("stops short of all down, though a raised domain closes by ",
                          std::lround(100 * route.densest().closing), "% on the way");
  }
  if (passes) course = "passes through all down";
  std::string verdict =
      absl::StrCat(subject, " (", index.paths[route.densest().path].name, ") ", course);
  if (route.courses.size() > 1 && representative > 0) {
    absl::StrAppend(&verdict, "; ", passes ? passing : representative - passing, " of the ",
                    representative, " representative paths agree");
  }
  if (representative == 0) verdict += "; but few particles lie along it";
  if (route.check && !route.check->rules_out_average()) {
    verdict += "; but that frame may be an average of confused poses";
  }
  return verdict;
}

}  // namespace thaw::domains
