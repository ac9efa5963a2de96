#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "worker/io/report/chart.h"
#include "worker/stages/domains/results.h"

namespace thaw::domains {
namespace {

using report::Mark;

constexpr int kMostPictures = 240;
constexpr int kMostNamedLeaves = 60;
constexpr int kMostCells = 120;  // Along a side of the heat map.

std::string DistanceCell(const States& states, int domain, int map) {
  const double distance = states.Distance(domain, states.baseline, map);
  if (std::isnan(distance)) return "";
  return absl::StrFormat("%s %.2f ± %.2f", states.StateName(map, domain), distance,
                         states.NoiseFloor(domain, states.baseline, map));
}

void AddTree(const Analysis& analysis, int domain, report::Section& section) {
  const States& states = analysis.states;
  const DomainStates& found = states.domains[domain];
  const Dendrogram tree = Trace(found.tree);
  const int leaves = tree.leaves.size();
  const std::string& name = analysis.domain_names[domain];
  report::Chart chart{.x = {.title = "Sliced Wasserstein distance (Å)", .from_zero = true},
                      .y = {.whole_numbers = true},
                      .layers = {{Mark::kThinLine, "", tree.heights, tree.places, {}, -1}},
                      .height_pixels = std::clamp(15 * leaves + 100, 380, 1000)};
  chart.layers.resize(1 + found.count);
  for (int place = 0; place < leaves; ++place) {
    const int map = states.sound[tree.leaves[place]];
    const int state = states.of_map[map][domain];
    report::Layer& layer = chart.layers[1 + state];
    layer.mark = Mark::kPoints;
    layer.label = states.StateName(map, domain);
    layer.colour = state == 0 ? -1 : domain + state - 1;
    layer.x.push_back(0);
    layer.y.push_back(place);
    if (leaves <= kMostNamedLeaves) chart.y.names.push_back(analysis.maps.entries[map].name);
  }
  chart.layers.push_back({Mark::kDashed,
                          "noise floor",
                          {found.noise_angstrom, found.noise_angstrom},
                          {0, leaves - 1.0},
                          {},
                          6});
  section.blocks.emplace_back(report::Draw(
      "tree-" + name, name + ": average linkage (UPGMA) of the undamaged maps.", chart));

  report::Layer cells{Mark::kCells, "Distance (Å)"};
  const int stride = (leaves + kMostCells - 1) / kMostCells;
  for (int a = 0; a < leaves; a += stride) {
    for (int b = 0; b < leaves; b += stride) {
      cells.x.push_back(a);
      cells.y.push_back(b);
      cells.z.push_back(found.distances[states.sound[tree.leaves[a]] * analysis.maps.compared +
                                        states.sound[tree.leaves[b]]]);
    }
  }
  const report::Axis order{.title = "Place in the tree", .whole_numbers = true};
  section.blocks.emplace_back(report::Draw("distances-" + name, name + ": every pair's distance.",
                                           {order, order, {cells}, report::kHalfWidthPixels, 380}));
}

report::Section StatesSection(const Analysis& analysis, const std::vector<std::string>& warnings) {
  const States& states = analysis.states;
  report::Section section{"States"};
  for (const std::string& warning : warnings) section.blocks.emplace_back(report::Warning{warning});
  report::Facts facts{{{"Maps", absl::StrCat(analysis.maps.compared)},
                       {"Damaged", absl::StrCat(analysis.maps.compared - states.sound.size())}}};
  report::Table table{
      absl::StrCat("Each domain's state, and its distance in Å from ",
                   analysis.maps.entries[states.baseline].name,
                   " ± the noise floor. A domain that shifts by t reads t/√3. The floor is the "
                   "distance between repeats on one map, and leaves out the noise of the maps."),
      {"Map", "State"}};
  for (size_t domain = 0; domain < states.domains.size(); ++domain) {
    const DomainStates& found = states.domains[domain];
    const std::string& name = analysis.domain_names[domain];
    table.header.push_back(name);
    const std::string spread =
        found.count == 1
            ? "one state"
            : absl::StrFormat("%d states, %.1f Å apart", found.count, found.tree.back().height);
    facts.facts.push_back(
        {absl::StrFormat("%s (noise floor %.2f Å)", name, found.noise_angstrom), spread});
  }
  for (int map = 0; map < analysis.maps.compared; ++map) {
    std::vector<std::string>& row = table.rows.emplace_back();
    row = {analysis.maps.entries[map].name, states.CombinedName(map)};
    if (!states.damage[map].empty()) row.back() += ": " + states.damage[map];
    for (size_t domain = 0; domain < states.domains.size(); ++domain) {
      row.push_back(DistanceCell(states, domain, map));
    }
  }
  section.blocks.emplace_back(std::move(facts));
  section.blocks.emplace_back(std::move(table));
  for (size_t domain = 0; states.sound.size() > 1 && domain < states.domains.size(); ++domain) {
    AddTree(analysis, domain, section);
  }
  return section;
}

report::Section MasksSection(const Analysis& analysis) {
  report::Gallery gallery{
      "Each map along y and along z, with its domains in colour. Check that they are in place."};
  for (int map = 0; map < std::min(analysis.maps.compared, kMostPictures); ++map) {
    gallery.items.push_back(
        {analysis.states.measures[map].pictures,
         analysis.maps.entries[map].name + ": " + analysis.states.CombinedName(map)});
  }
  return {"Masks", {std::move(gallery)}};
}

report::Figure Curves(const Analysis& analysis, const Route& route, int number) {
  const States& states = analysis.states;
  std::vector<double> frames;
  for (const auto& frame : analysis.index.paths[0].frames) frames.push_back(frame.frame);
  report::Chart chart{
      .x = {.title = "Frame", .whole_numbers = true},
      .y = {.title = "Distance from " + analysis.maps.entries[states.baseline].name + " (Å)",
            .from_zero = true},
      .width_pixels = report::kFullWidthPixels,
      .height_pixels = 340};
  for (int domain = 0; domain < std::ssize(states.domains); ++domain) {
    for (const Course& course : route.courses) {
      report::Layer layer{course.representative ? Mark::kThinLine : Mark::kDashed, "", frames};
      layer.colour = domain;
      for (const int map : course.maps) {
        layer.y.push_back(states.damage[map].empty() ? states.Distance(domain, states.baseline, map)
                                                     : NAN);
      }
      chart.layers.push_back(std::move(layer));
    }
    chart.layers.push_back({Mark::kLine,
                            analysis.domain_names[domain],
                            frames,
                            route.mean_angstrom[domain],
                            {},
                            domain});
  }
  return report::Draw(absl::StrCat("route-", number),
                      "Thin lines are representative paths, and dashed ones are not. Thick lines "
                      "are the means of the former, weighted by how closely particles surround "
                      "each frame.",
                      chart);
}

std::string CheckText(const Route& route, int order) {
  if (!route.check) {
    return absl::StrFormat(
        "The baseline has no %d-fold symmetry, so poses are unlikely to be confused by such turns.",
        order);
  }
  return absl::StrFormat(
      "The all-down frame keeps %.0f%% of the density that the first frame has at the %d "
      "equivalent raised sites. An average of that frame turned by multiples of %.0f° would keep "
      "all of it, so the intermediate %s. It correlates at %.3f with the even average, and at %.3f "
      "with the baseline.",
      100 * route.check->raised_share, order, 360.0 / order,
      route.check->rules_out_average() ? "is not such an average" : "may be such an average",
      route.check->average_correlation, route.check->closed_correlation);
}

report::Section RoutesSection(const Analysis& analysis) {
  report::Section section{
      "Paths",
      {report::Paragraph{"A path joins frozen snapshots where they are densest. It shows which "
                         "shapes lie between two states, and not the order, direction or rate of "
                         "any molecule's motion."}}};
  int number = 0;
  for (const Route& route : analysis.routes) {
    section.blocks.emplace_back(report::Heading{"From " + route.from + " to " + route.to});
    if (analysis.IsBetweenOpenStates(route)) {
      section.blocks.emplace_back(report::Paragraph{Verdict(route, analysis.index) + "."});
    }
    if (route.checked) {
      section.blocks.emplace_back(report::Paragraph{CheckText(route, analysis.pseudo_symmetry)});
    }
    section.blocks.emplace_back(Curves(analysis, route, ++number));
    report::Gallery gallery{"The densest path, frame by frame."};
    for (size_t frame = 0; frame < route.densest().maps.size(); ++frame) {
      const int map = route.densest().maps[frame];
      gallery.items.push_back({{analysis.states.measures[map].pictures[0]},
                               absl::StrCat(analysis.index.paths[0].frames[frame].frame, ": ",
                                            analysis.states.CombinedName(map))});
    }
    section.blocks.emplace_back(std::move(gallery));
    report::Table table{"The paths, densest first, and the states that they go through.",
                        {"Path", "Representativity", "Middle half", "Representative", "States"}};
    for (const Course& course : route.courses) {
      const io::LandscapeIndex::Path& path = analysis.index.paths[course.path];
      std::string visited;
      for (const int map : course.maps) {
        const std::string state = analysis.states.CombinedName(map);
        if (!visited.ends_with(state)) visited += (visited.empty() ? "" : ", ") + state;
      }
      table.rows.push_back({path.name, absl::StrFormat("%.4g", path.representativity),
                            absl::StrFormat("%.4g", path.middle_representativity),
                            path.representative ? "yes" : "no", visited});
    }
    section.blocks.emplace_back(std::move(table));
  }
  return section;
}

}  // namespace

std::vector<report::Section> ReportSections(const Analysis& analysis,
                                            const std::vector<std::string>& warnings) {
  std::vector<report::Section> sections = {StatesSection(analysis, warnings)};
  if (!analysis.routes.empty()) sections.push_back(RoutesSection(analysis));
  sections.push_back(MasksSection(analysis));
  return sections;
}

}  // namespace thaw::domains
