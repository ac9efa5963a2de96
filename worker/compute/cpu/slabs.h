#pragma once

// Threads share a SliceGrid by owning slabs of its planes. Each goes through all the slices and
// writes only its own voxels, so there are no locks, the slab stays in cache, and the order of a
// voxel's terms does not depend on how the grid was cut.

#include <omp.h>

#include <algorithm>
#include <vector>

#include "worker/compute/slice_samples.h"
#include "worker/physics/slice_grid.h"

namespace thaw::cpu {

struct Slab {
  int first = 0;
  int end = 0;
};

// Nearest the origin first: those hold the most samples.
inline std::vector<Slab> CutIntoSlabs(const SliceGrid& grid, int64_t voxel_bytes, int grid_count) {
  constexpr int64_t kCacheBytes = 8 << 20;
  constexpr int kMostForCache = 24;  // Each slab has to scan every slice.
  const int planes = grid.radius + 1;
  const int for_threads = (3 * omp_get_max_threads() - 3) / grid_count + 1;
  const int for_cache = std::min<int64_t>(grid.voxels() * voxel_bytes / kCacheBytes, kMostForCache);
  const int count = std::clamp(std::max(for_threads, for_cache), 1, planes / 2);
  std::vector<Slab> slabs(count);
  for (int i = 0; i < count; ++i) slabs[i] = {planes * i / count, planes * (i + 1) / count};
  return slabs;
}

// Stencil (physics/slice_grid.h) for many samples of one slice.
struct Stencils {
  static constexpr int kLookAhead = 12;  // Samples between a prefetch and its use.

  explicit Stencils(const SliceFrequencies& frequencies) {
    const int room = frequencies.size() + 2 * SliceFrequencies::kMultiple;
    for (auto* list : {&sample, &first, &plane}) list->resize(room);
    for (auto* list : {&x, &y, &sign, &fraction_x, &row[0], &row[1], &row[2], &row[3]}) {
      list->resize(room);
    }
  }

  int count = 0;
  AlignedVector<int32_t> sample;  // Which of the frequencies, where only some are listed.
  AlignedVector<float> x, y;      // Those frequencies.
  AlignedVector<int32_t> first, plane;
  AlignedVector<float> sign, fraction_x;
  AlignedVector<float> row[4];  // Weights of the steps none, y, z, and y and z.
};

}  // namespace thaw::cpu
