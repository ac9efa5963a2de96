#include "worker/imaging/local_resolution.h"

#include <algorithm>

#include "worker/compute/fft.h"
#include "worker/imaging/map_filters.h"

namespace thaw {
namespace {

constexpr float kThreshold = 0.5;
// No part is sought to be finer than the whole by more than this.
constexpr double kGreatestGain = 1.3;
constexpr int kBands = 12;

Volume Enlarged(const Volume& small, int size) {
  Volume large{size, small.voxel_angstrom * small.size / size};
  large.values.reserve(int64_t{size} * size * size);
  std::vector<int64_t> nearest(size);
  for (int i = 0, centre = size / 2; i < size; ++i) {
    const int offset = std::lrint(1.0 * (i - centre) * small.size / size);
    nearest[i] = std::clamp(small.size / 2 + offset, 0, small.size - 1);
  }
  for (const int64_t z : nearest) {
    for (const int64_t y : nearest) {
      for (const int64_t x : nearest) {
        large.values.push_back(small.values[(z * small.size + y) * small.size + x]);
      }
    }
  }
  return large;
}

}  // namespace

Volume LocalResolution(const Volume& first, const Volume& second, double global_angstrom) {
  const double box_angstrom = first.size * first.voxel_angstrom;
  const int last =
      std::min<int>(kGreatestGain * box_angstrom / global_angstrom + 1, first.size / 2);
  const int size = std::min(first.size, FastFftSize(2 * last + 2));
  const Volume a = Resampled(first, size), b = Resampled(second, size);
  const double step = std::max(1.0, 1.0 * last / kBands);

  // Each voxel holds the last shell that it passed, until one fails.
  Volume shells{size, a.voxel_angstrom, std::vector<float>(a.values.size(), 1)};
  std::vector<float> before(a.values.size(), 1);
  for (int band = std::ceil(3 / step); band * step <= last + 1e-6; ++band) {
    const double centre = band * step;
    // A narrower band would spread a place further than the window does.
    const double width = std::max(1 + step, centre / 4);
    std::vector<float> gains(last + 1);
    for (int shell = 0; shell <= last; ++shell) {
      gains[shell] = std::max(0.0, 1 - std::abs(shell - centre) / width);
    }
    Volume products = FilteredByShell(a, gains), powers = FilteredByShell(b, gains);
    for (size_t i = 0; i < before.size(); ++i) {
      const float x = products.values[i], y = powers.values[i];
      products.values[i] = x * y;
      powers.values[i] = (x * x + y * y) / 2;
    }
    products = Blurred(products, global_angstrom);
    powers = Blurred(powers, global_angstrom);
    for (size_t i = 0; i < before.size(); ++i) {
      if (before[i] < kThreshold) continue;
      const float now = powers.values[i] > 0 ? products.values[i] / powers.values[i] : 0;
      shells.values[i] =
          centre - (now < kThreshold ? step * (kThreshold - now) / (before[i] - now) : 0);
      before[i] = now;
    }
  }
  for (float& value : shells.values) value = box_angstrom / std::max(value, 1.0F);
  return Enlarged(shells, first.size);
}

}  // namespace thaw
