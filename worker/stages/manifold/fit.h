#pragma once

// The tasks that fit the shared model and place every particle by it:
//
//   fit, on a subset in memory → [pass over all, in shards → update → place in shards] → gather
//
// The bracket is only for more particles than the subset holds.

#include <vector>

#include "worker/stages/manifold/pass.h"

namespace thaw::manifold {

struct FitRequest {
  Symmetry symmetry;
  // 0 only sorts the particles among the relaxed group's mates.
  int dimensions = 0;
  // By row. None without dimensions.
  std::vector<Seed> seeds;
  double junk_share = 0;     // A first guess.
  bool keep_second = false;  // Even if the data do not bear it out.
  // Keeps the maps that the seeds give. Further steps would drift to the strongest motion.
  bool keep_maps = false;
  uint64_t seed = 1;
};
THAW_FIELDS(FitRequest, symmetry, dimensions, seeds, junk_share, keep_second, keep_maps, seed)

struct Fitted {
  Model model;                        // With one set of maps: the mean of the halves.
  std::vector<Placement> placements;  // By row.
};
THAW_FIELDS(Fitted, model, placements)

// The halves' maps of a coordinate that is real correlate at least this well.
inline constexpr double kLeastCorrelation = 0.4;

// Its output "fitted" holds a Fitted. `setting` is a packed Setting.
Task FitTask(const ParticleOptions& options, const particles::ParticleSet& set, const Blob& setting,
             int band, const FitRequest& request);

void RegisterFit(Registry& registry);

}  // namespace thaw::manifold
