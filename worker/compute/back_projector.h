#pragma once

// Back-projection of central slices with trilinear weights. Half sets, symmetry, many weighted
// volumes and several poses of one particle are all lists of insertions.

#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "worker/compute/device.h"
#include "worker/compute/slice_samples.h"
#include "worker/physics/slice_grid.h"

namespace thaw {

struct Insertion {
  int image = 0;  // Within the call's images.
  int grid = 0;
  float weight = 1;
  Rotation rotation;
};

// Σ weight · transfer · value and Σ weight · transfer². Plane z = 0 lacks the samples' mirror
// images until imaging/reconstruction.h adds them.
struct VoxelSum {
  float real = 0, imaginary = 0, weight = 0, unused = 0;
};
using GridSums = AlignedVector<VoxelSum>;

// Keeps its grids on the device. For one thread, and uses all cores. On the CPU each voxel adds its
// terms in the order given, whatever the number of threads.
class BackProjector {
 public:
  virtual ~BackProjector() = default;

  // `images` holds SliceFrequencies::size() samples for each. Larger calls use the cache better.
  virtual absl::Status Add(std::span<const SliceSample> images,
                           std::span<const Insertion> insertions) = 0;

  // Once for each grid, after the last Add.
  virtual absl::StatusOr<GridSums> Take(int grid) = 0;
};

class BackProjection : public Family {
 public:
  static constexpr char kName[] = "back_projection";
  static const BackProjection& OnCpu();

  // The grid must cover the frequencies.
  virtual absl::StatusOr<std::unique_ptr<BackProjector>> Start(const SliceFrequencies& frequencies,
                                                               const SliceGrid& grid,
                                                               int grid_count) const = 0;
};

}  // namespace thaw
