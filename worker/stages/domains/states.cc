#include "worker/stages/domains/states.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "worker/compute/sliced_wasserstein.h"

namespace thaw::domains {
namespace {

// A map is damaged if it lacks this share of the reference and is as much smaller than the median
// map, which no motion would do. Likewise for what it has besides, with room for a bound partner.
constexpr double kMostMissing = 0.08;
constexpr double kMostExtra = 0.3;
constexpr double kRuinedShare = 0.7;  // Of either, whatever the volume.
// States are at least this many noise floors apart. They are also this many of the domain's radii
// of gyration apart, or else this many binned voxels.
constexpr double kLeastFloors = 3;
constexpr double kLeastRadii = 0.1;
constexpr double kLeastVoxels = 0.5;

std::vector<std::string> Damage(const std::vector<Measure>& measures,
                                const std::vector<std::string>& names) {
  std::vector<double> volumes(measures.size());
  std::ranges::transform(measures, volumes.begin(), &Measure::volume_angstrom3);
  std::ranges::sort(volumes);
  const double small = (1 - kMostMissing) * volumes[volumes.size() / 2];
  const double large = volumes[volumes.size() / 2] / (1 - kMostExtra);
  std::vector<std::string> damage(measures.size());
  for (size_t map = 0; map < measures.size(); ++map) {
    const Measure& measure = measures[map];
    for (size_t domain = 0; domain < names.size(); ++domain) {
      if (measure.domains[domain].quantiles.empty()) damage[map] = names[domain] + " was not found";
    }
    if (measure.extra > (measure.volume_angstrom3 > large ? kMostExtra : kRuinedShare)) {
      damage[map] = absl::StrFormat("%.0f%% of it is not in the reference", 100 * measure.extra);
    }
    if (measure.missing > (measure.volume_angstrom3 < small ? kMostMissing : kRuinedShare)) {
      damage[map] = absl::StrFormat("%.0f%% of the reference is missing", 100 * measure.missing);
    }
  }
  return damage;
}

DomainStates Cluster(const States& states, int domain, const StateSettings& settings) {
  const int maps = settings.compared;
  DomainStates result{.distances = std::vector<double>(maps * maps)};
#pragma omp parallel for schedule(dynamic)
  for (int a = 0; a < maps; ++a) {
    for (int b = 0; b <= a; ++b) {
      result.distances[a * maps + b] = result.distances[b * maps + a] =
          states.Distance(domain, a, b);
    }
  }
  std::vector<double> among_sound;
  double radius = 0;
  for (const int a : states.sound) {
    for (const int b : states.sound) among_sound.push_back(result.distances[a * maps + b]);
    const DomainMeasure& measure = states.measures[a].domains[domain];
    radius += measure.radius_angstrom / states.sound.size();
    result.noise_angstrom += std::pow(measure.noise_angstrom, 2) / states.sound.size();
  }
  result.noise_angstrom = std::sqrt(result.noise_angstrom);
  result.tree = Upgma(std::move(among_sound), states.sound.size());
  result.least_angstrom = settings.least_angstrom.value_or(
      std::max(kLeastFloors * result.noise_angstrom,
               std::min(kLeastRadii * radius,
                        kLeastVoxels * states.measures[states.sound[0]].voxel_angstrom)));
  const int splits = std::ranges::count_if(
      result.tree, [&](const Merge& merge) { return merge.height > result.least_angstrom; });
  result.count = std::min(settings.most_states, splits + 1);
  return result;
}

// The mean of value(map) over each group of the sound maps.
std::vector<double> GroupMeans(const States& states, const std::vector<int>& groups,
                               absl::FunctionRef<double(int map)> value) {
  std::vector<double> means(std::ranges::max(groups) + 1);
  std::vector<int> sizes(means.size());
  for (const int group : groups) ++sizes[group];
  for (size_t i = 0; i < groups.size(); ++i) {
    means[groups[i]] += value(states.sound[i]) / sizes[groups[i]];
  }
  return means;
}

int Least(const std::vector<double>& values) {
  return std::ranges::min_element(values) - values.begin();
}

void AssignStates(States& states, int domain, const StateSettings& settings) {
  std::vector<int> groups = Cut(states.domains[domain].tree, states.domains[domain].count);
  const auto named = std::ranges::find(states.sound, settings.baseline);
  const int down = named != states.sound.end()
                       ? groups[named - states.sound.begin()]
                       : Least(GroupMeans(states, groups, [&](int map) {
                           return states.measures[map].domains[domain].distance_angstrom;
                         }));
  const int a_down_map = states.sound[std::ranges::find(groups, down) - groups.begin()];
  const auto distances_from = [&](int from) {
    return GroupMeans(states, groups, [&](int map) { return states.Distance(domain, from, map); });
  };
  std::vector<double> away = distances_from(a_down_map);
  away[down] = -1;
  std::vector<int> rank(away.size());
  for (size_t state = 0; state < away.size(); ++state) {
    rank[Least(away)] = state;
    away[Least(away)] = INFINITY;
  }
  for (size_t i = 0; i < groups.size(); ++i) {
    states.of_map[states.sound[i]][domain] = groups[i] = rank[groups[i]];
  }
  for (size_t frame = settings.compared; frame < states.measures.size(); ++frame) {
    if (states.damage[frame].empty()) states.of_map[frame][domain] = Least(distances_from(frame));
  }
}

}  // namespace

double States::Distance(int domain, int first_map, int second_map) const {
  const std::vector<float>& first = measures[first_map].domains[domain].quantiles;
  const std::vector<float>& second = measures[second_map].domains[domain].quantiles;
  return first.empty() || second.empty() ? NAN : SlicedDistance(first, second);
}

double States::NoiseFloor(int domain, int first_map, int second_map) const {
  const DomainMeasure& first = measures[first_map].domains[domain];
  const DomainMeasure& second = measures[second_map].domains[domain];
  if (first.quantiles.empty() || second.quantiles.empty()) return NAN;
  return std::hypot(first.noise_angstrom, second.noise_angstrom) / std::sqrt(2);
}

std::string States::StateName(int map, int domain) const {
  const int state = of_map[map][domain];
  if (state == kNoState) return "";
  if (domains[domain].count == 1) return "fixed";
  if (state == 0) return "down";
  return domains[domain].count == 2 ? "up" : absl::StrCat("up ", state);
}

int States::UpCount(int map) const {
  if (!damage[map].empty()) return -1;
  return std::ranges::count_if(of_map[map], [](int state) { return state > 0; });
}

std::string States::CombinedName(int map) const {
  constexpr std::array kNames = {"damaged", "all down", "one up", "two up", "three up", "four up"};
  const int up = UpCount(map);
  return up + 1 < std::ssize(kNames) ? kNames[up + 1] : absl::StrCat(up, " up");
}

absl::StatusOr<States> FindStates(std::vector<Measure> measures,
                                  const std::vector<std::string>& domain_names,
                                  const StateSettings& settings) {
  States states{.measures = std::move(measures)};
  states.damage = Damage(states.measures, domain_names);
  for (int map = 0; map < settings.compared; ++map) {
    if (states.damage[map].empty()) states.sound.push_back(map);
  }
  if (states.sound.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("No map matches the reference (in the first, ", states.damage[0],
                     "). They must show the same molecule, aligned, with protein positive"));
  }
  if (settings.baseline >= 0 && !states.damage[settings.baseline].empty()) {
    return io::BadInput("--baseline",
                        "does not match the reference: ", states.damage[settings.baseline]);
  }
  states.of_map.assign(states.measures.size(), std::vector<int>(domain_names.size(), kNoState));
  for (int domain = 0; domain < std::ssize(domain_names); ++domain) {
    states.domains.push_back(Cluster(states, domain, settings));
    AssignStates(states, domain, settings);
  }
  const auto openness = [&](int map) {
    double outward = 0;
    for (const DomainMeasure& one : states.measures[map].domains) outward += one.distance_angstrom;
    return std::pair(states.UpCount(map), outward);
  };
  states.baseline =
      settings.baseline >= 0 ? settings.baseline : std::ranges::min(states.sound, {}, openness);
  return states;
}

}  // namespace thaw::domains
