#include "worker/stages/manifold/nodes.h"

#include <algorithm>
#include <cmath>

#include "worker/imaging/map_filters.h"
#include "worker/stages/manifold/setting.h"

namespace thaw::manifold {
namespace {

constexpr int kNodeCount = 20;
// Of the path's length, by its dimensions. In two it ends at the wells' floors, not at their rims.
constexpr std::array kOvershoots = {0.05, 0.2};

// Goes on straight beyond the ends.
Point AlongPath(std::span<const Spot> path, double share) {
  const double at = share * (path.size() - 1);
  const int before = std::clamp<int>(at, 0, path.size() - 2);
  Point point;
  for (int a = 0; a < 2; ++a) {
    point[a] = std::lerp(path[before].point[a], path[before + 1].point[a], at - before);
  }
  return point;
}

// The grid's maps are raised toward their edges, by what trilinear interpolation takes away.
Volume MapOf(const VolumeSpectrum& spectrum, const VolumeFft& fft, Volume sphere) {
  const int size = sphere.size, period = fft.size(), middle = size / 2, first = period / 2 - middle;
  std::vector<float> fading(size);
  for (int i = 0; i < size; ++i) {
    const double phase = kPi * (i - middle) / period + 1e-9;
    fading[i] = std::pow(std::sin(phase) / phase, 2);
  }
  const std::vector<float> padded = fft.Inverse(spectrum);
  for (int line = 0; line < size * size; ++line) {
    const int y = line % size, z = line / size;
    const float* from = &padded[((z + first) * period + y + first) * period + first];
    for (int x = 0; x < size; ++x) {
      sphere.values[line * size + x] *= from[x] * fading[x] * fading[y] * fading[z];
    }
  }
  return sphere;
}

}  // namespace

std::vector<Volume> NodeMaps(const Model& model, int band, double box_angstrom, double factor,
                             std::span<const Spot> path) {
  const int size = FastFftSize(2 * band + 4);
  const VolumeFft fft(size * Setting::kPadding,
                      SliceGrid::Covering(band, Setting::kPadding).radius);
  const Volume sphere = SphereMask(size, box_angstrom / size);
  const double overshoot = kOvershoots[model.lattice.dimensions - 1];
  std::vector<Features> features(kNodeCount);
  for (int node = 0; node < kNodeCount; ++node) {
    const Point point =
        AlongPath(path, std::lerp(-overshoot, 1 + overshoot, node / (kNodeCount - 1.0)));
    features[node] = model.lattice.FeaturesAt({2 * point[0] - 1, 2 * point[1] - 1});
  }
  std::vector<Volume> nodes(
      kNodeCount, {size, sphere.voxel_angstrom, std::vector<float>(sphere.values.size())});
  for (int j = 0; j < model.lattice.maps(); ++j) {
    const Volume map = MapOf(model.halves[0][j], fft, sphere);
    for (int node = 0; node < kNodeCount; ++node) {
      const float weight = factor * features[node][j];
      float* values = nodes[node].values.data();
#pragma omp simd
      for (size_t i = 0; i < map.values.size(); ++i) values[i] += weight * map.values[i];
    }
  }
  return nodes;
}

}  // namespace thaw::manifold
