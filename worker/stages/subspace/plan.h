#pragma once

// What `thaw subspace` decides before it fits: which particles go where, its mask and its frames.

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/imaging/reconstruction.h"
#include "worker/stages/reconstruct/volumes.h"
#include "worker/stages/subspace/model.h"

namespace thaw {
class SubspaceOptions;
}

namespace thaw::subspace {

// The components have no finer detail than this many pixels hold, so the images are cropped to it.
inline constexpr int kLargestFrame = 128;
// In place of a half set, for shards that are only placed. They come last.
inline constexpr int kJunkShard = 2;

struct Plan {
  int fitted_shards() const {
    return shard_halves.size() - std::ranges::count(shard_halves, kJunkShard);
  }

  int64_t rows = 0;
  int box_pixels = 0;
  double pixel_angstrom = 0;
  int columns = 0;  // Of a Basis.
  // Each shard holds particles of one half set.
  std::vector<int> shard_halves, shard_sizes;
  int uncropped_box_pixels = 0;
  bool repeats_images = false;      // As after symmetry expansion.
  std::vector<std::string> labels;  // For the maps: see particles/provenance.h.
};
THAW_FIELDS(Plan, rows, box, pixel, columns, shard_halves, shard_sizes, uncropped, repeats, labels)

struct Work {
  Plan plan;
  std::vector<particles::Batch> shards;
  std::array<particles::Batch, 2> subsets;  // Of each half set, for the search and the calibration.
};

// Also checks the masks.
absl::StatusOr<Work> PlanWork(const SubspaceOptions& options, const Inputs& inputs,
                              const particles::ParticleSet& set,
                              const std::function<bool(int64_t row)>& is_junk = nullptr);

struct Start {
  Setting setting;  // Without its coverage.
  Frame frame;      // For the search.
};
absl::StatusOr<Start> ChooseStart(const SubspaceOptions& options, const Inputs& inputs,
                                  const Plan& plan, const Reconstruction& consensus);

// The frame's size for the pass after this fit.
int NextSize(const Setting& setting, const Fit& fit, bool first_pass);

}  // namespace thaw::subspace
