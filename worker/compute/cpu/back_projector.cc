#include "worker/compute/back_projector.h"

#include <vector>

#include "worker/compute/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/compute/cpu/back_projector.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "worker/compute/cpu/slabs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace thaw::cpu::HWY_NAMESPACE {

// Two voxels that are neighbours along x are eight floats, and take one operation.
void InsertIntoSlab(const SliceGrid& grid, const SliceFrequencies& frequencies,
                    const SliceSample* images, std::span<const Insertion> insertions,
                    const Slab& slab, VoxelSum* sums) {
  constexpr float kNear[8] = {1, 1, 1, 1, 0, 0, 0, 0};
  constexpr float kSlope[8] = {-1, -1, -1, -1, 1, 1, 1, 1};
  alignas(16) constexpr float kConjugation[2][4] = {{1, 1, 1, 0}, {1, -1, 1, 0}};
  const Eights d;
  const int side = grid.side();
  const int plane = grid.plane();
  Stencils stencils(frequencies);
  GridSums discarded(side + 2);
  for (const Insertion& insertion : insertions) {
    LocateInSlab(grid, frequencies, insertion.rotation, slab, stencils);
    const SliceSample* image = images + int64_t{insertion.image} * frequencies.size();
    const Eight weight = hn::Set(d, insertion.weight);
    for (int i = 0, count = stencils.count; i < count; ++i) {
      const int ahead = std::min(i + Stencils::kLookAhead, count - 1);
      const VoxelSum* soon = sums + stencils.first[ahead];
      __builtin_prefetch(image + stencils.sample[ahead]);
      __builtin_prefetch(soon);
      __builtin_prefetch(soon + side);
      __builtin_prefetch(soon + plane);
      __builtin_prefetch(soon + plane + side);

      VoxelSum* first = sums + stencils.first[i];
      VoxelSum* lower = stencils.plane[i] >= slab.first ? first : discarded.data();
      VoxelSum* upper = stencils.plane[i] + 1 < slab.end ? first + plane : discarded.data();
      float* const rows[4] = {&lower->real, &lower[side].real, &upper->real, &upper[side].real};
      const SliceSample& sample = image[stencils.sample[i]];
      const Eight value = hn::LoadDup128(d, &sample.real) * (hn::Set(d, sample.transfer) * weight) *
                          hn::LoadDup128(d, kConjugation[stencils.sign[i] < 0]);
      THAW_UNROLL
      for (int lane = 0; lane < 8; lane += kEightWidth) {
        const Eight pair =
            value * hn::MulAdd(hn::Set(d, stencils.fraction_x[i]), hn::LoadU(d, kSlope + lane),
                               hn::LoadU(d, kNear + lane));
        THAW_UNROLL
        for (int row = 0; row < 4; ++row) {
          float* to = rows[row] + lane;
          hn::StoreU(hn::MulAdd(pair, hn::Set(d, stencils.row[row][i]), hn::LoadU(d, to)), d, to);
        }
      }
    }
  }
}

}  // namespace thaw::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::cpu {
namespace {

constexpr int kVoxelsInCache = 1 << 19;  // 8 MB.
constexpr int kMostSlabsForCache = 24;   // Each has to scan every slice.

HWY_EXPORT(InsertIntoSlab);

class CpuBackProjector : public BackProjector {
 public:
  CpuBackProjector(SliceFrequencies frequencies, const SliceGrid& grid, int grid_count)
      : frequencies_(std::move(frequencies)), grid_(grid), sums_(grid_count) {
    for (GridSums& sums : sums_) sums.resize(grid.voxels());
  }

  absl::Status Add(std::span<const SliceSample> images,
                   std::span<const Insertion> insertions) override {
    const int grids = sums_.size();
    std::vector<std::vector<Insertion>> of_grid(grids);
    for (const Insertion& insertion : insertions) of_grid[insertion.grid].push_back(insertion);
    const int for_cache = std::min<int64_t>(grid_.voxels() / kVoxelsInCache, kMostSlabsForCache);
    const std::vector<Slab> slabs = CutIntoSlabs(grid_, for_cache, grids);
    return ParallelFor(grids * slabs.size(), [&](int piece) {
      const int grid = piece % grids;
      HWY_DYNAMIC_DISPATCH(InsertIntoSlab)
      (grid_, frequencies_, images.data(), of_grid[grid], slabs[piece / grids], sums_[grid].data());
      return absl::OkStatus();
    });
  }

  absl::StatusOr<GridSums> Take(int grid) override { return std::move(sums_[grid]); }

 private:
  SliceFrequencies frequencies_;
  SliceGrid grid_;
  std::vector<GridSums> sums_;
};

class CpuBackProjection : public BackProjection {
 public:
  absl::StatusOr<std::unique_ptr<BackProjector>> Start(const SliceFrequencies& frequencies,
                                                       const SliceGrid& grid,
                                                       int grid_count) const override {
    return std::make_unique<CpuBackProjector>(frequencies, grid, grid_count);
  }
};

}  // namespace
}  // namespace thaw::cpu

const thaw::BackProjection& thaw::BackProjection::OnCpu() {
  static const cpu::CpuBackProjection family;
  return family;
}
#endif
