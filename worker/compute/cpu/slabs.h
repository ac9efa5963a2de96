#pragma once

// Threads share a SliceGrid by owning slabs of its planes. Each goes through all the slices and
// writes only its own voxels, so there are no locks, the slab stays in cache, and the order of a
// voxel's terms does not depend on how the grid was cut.

#include <omp.h>

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "worker/compute/slice_samples.h"
#include "worker/physics/slice_grid.h"

namespace thaw::cpu {

struct Slab {
  int first = 0;
  int end = 0;
};

// At least `least` if the grid allows, and enough for all threads. Those nearest the origin come
// first, since they hold the most samples.
inline std::vector<Slab> CutIntoSlabs(const SliceGrid& grid, int least, int grid_count) {
  const int planes = grid.radius + 1;
  const int for_threads = (3 * omp_get_max_threads() - 3) / grid_count + 1;
  const int count = std::clamp(std::max(for_threads, least), 1, planes / 2);
  std::vector<Slab> slabs(count);
  for (int i = 0; i < count; ++i) slabs[i] = {planes * i / count, planes * (i + 1) / count};
  return slabs;
}

// The rotations' numbers along a Z curve over their views. Slices that follow one another then pass
// through nearly the same voxels, which are still in cache.
inline std::vector<int> ByView(std::span<const Rotation> rotations) {
  constexpr int kBits = 8;
  std::vector<std::pair<uint32_t, int>> keys(rotations.size());
  for (size_t i = 0; i < keys.size(); ++i) {
    const Vector3& view = rotations[i].z;
    const float scale = std::copysign(0.499F, view.z) / std::sqrt(1 + std::abs(view.z));
    const uint32_t x = (0.5F + scale * view.x) * (1 << kBits);
    const uint32_t y = (0.5F + scale * view.y) * (1 << kBits);
    keys[i].second = i;
    for (int bit = 0; bit < kBits; ++bit) {
      keys[i].first |= ((x >> bit & 1) | (y >> bit & 1) << 1) << 2 * bit;
    }
  }
  std::ranges::sort(keys);
  std::vector<int> order(keys.size());
  std::ranges::transform(keys, order.begin(), &std::pair<uint32_t, int>::second);
  return order;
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
