#pragma once

// What `thaw subspace` decides before it fits: which particles go where, its mask and its frames.

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/imaging/reconstruction.h"
#include "worker/stages/reconstruct/volumes.h"
#include "worker/stages/subspace/model.h"

namespace thaw {
class SubspaceOptions;
}

namespace thaw::subspace {

struct Plan {
  int64_t rows = 0;
  int box_pixels = 0;
  double pixel_angstrom = 0;
  int columns = 0;  // Of a Basis.
  // Each shard holds particles of one half set.
  std::vector<int> shard_halves, shard_sizes;
};
THAW_FIELDS(Plan, rows, box, pixel, columns, shard_halves, shard_sizes)

struct Work {
  Plan plan;
  std::vector<particles::Batch> shards;
  std::vector<particles::Batch> subsets;  // Of each half set, for the search and the calibration.
};

// Also checks the masks.
absl::StatusOr<Work> PlanWork(const SubspaceOptions& options, const Inputs& inputs,
                              const particles::ParticleSet& set);

// The side of the maps that the job writes.
int OutputSize(int box_pixels);

struct Start {
  Setting setting;  // Without its coverage.
  Frame frame;      // For the search.
};
absl::StatusOr<Start> ChooseStart(const SubspaceOptions& options, const Inputs& inputs,
                                  const Plan& plan, const Reconstruction& consensus);

// The frame's size for the pass after this fit.
int NextSize(const Setting& setting, const Fit& fit, bool first_pass);

}  // namespace thaw::subspace
