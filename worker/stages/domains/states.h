#pragma once

// From the maps' measures to distances, damage and states.

#include <optional>
#include <string>
#include <vector>

#include "worker/stages/domains/measure.h"
#include "worker/stages/domains/tree.h"

namespace thaw::domains {

// A domain's state is 0 for down, and then counts outward from that.
inline constexpr int kNoState = -1;

struct DomainStates {
  std::vector<double> distances;  // Between the compared maps, in Å; NaN without a mask.
  std::vector<Merge> tree;        // Over the sound maps.
  double noise_angstrom = 0;      // Root mean square over them.
  double least_angstrom = 0;      // The height below which the tree is not cut.
  int count = 1;
};

struct StateSettings {
  int compared = 0;  // The first maps. The others, which are frames, join the nearest state.
  int baseline = -1;
  int most_states = 2;
  std::optional<double> least_angstrom;
};

struct States {
  // In Å, like the noise floor.
  double Distance(int domain, int first_map, int second_map) const;
  double NoiseFloor(int domain, int first_map, int second_map) const;
  // "down", "up", "fixed" for a domain of one state, and so on.
  std::string StateName(int map, int domain) const;
  // -1 if the map is damaged.
  int UpCount(int map) const;
  // "all down", "one up" and so on, or "damaged".
  std::string CombinedName(int map) const;

  std::vector<Measure> measures;
  std::vector<std::string> damage;  // By map: what is wrong with it, if anything.
  std::vector<int> sound;           // The compared maps that have none.
  std::vector<DomainStates> domains;
  std::vector<std::vector<int>> of_map;  // By map, then domain.
  int baseline = 0;
};

// kInvalidArgument if no compared map is sound, or the named baseline is not.
absl::StatusOr<States> FindStates(std::vector<Measure> measures,
                                  const std::vector<std::string>& domain_names,
                                  const StateSettings& settings);

}  // namespace thaw::domains
