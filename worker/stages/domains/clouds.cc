#include "worker/stages/domains/clouds.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/compute/kmeans.h"

namespace thaw::domains {
namespace {

// The seeds are already well spread, so that further steps change little.
constexpr int kLloydSteps = 3;
// In units of λ. Points of higher rank would move by less than a thousandth of η.
constexpr float kRanksMoved = 7;

class VoxelPicker {
 public:
  explicit VoxelPicker(const PointSet& voxels) : cumulative_(voxels.size()) {
    std::inclusive_scan(voxels.weights(), voxels.weights() + voxels.size(), cumulative_.begin(),
                        std::plus<double>(), 0.0);
  }

  // The voxel at which this share of the weight is passed.
  int operator()(double share) const {
    return std::upper_bound(cumulative_.begin(), cumulative_.end() - 1, share * total()) -
           cumulative_.begin();
  }
  double total() const { return cumulative_.back(); }

 private:
  std::vector<double> cumulative_;
};

PointSet Chosen(const PointSet& points, std::span<const int> indices) {
  PointSet chosen(3, indices.size());
  for (int i = 0; i < chosen.size(); ++i) chosen.Copy(i, points, indices[i]);
  return chosen;
}

}  // namespace

PointSet KMeansCloud(const PointSet& voxels, int count, Random& random) {
  if (voxels.size() <= count) return voxels;
  const VoxelPicker pick(voxels);
  std::vector<int> seeds(count);
  for (int i = 0; i < count; ++i) seeds[i] = pick((i + random.Uniform()) / count);
  const PointSet centres = RefineCentres(voxels, Chosen(voxels, seeds), kLloydSteps).centres;
  std::vector<int> filled;
  for (int i = 0; i < count; ++i) {
    if (centres.weights()[i] > 0) filled.push_back(i);
  }
  return Chosen(centres, filled);
}

PointSet NetworkCloud(const PointSet& voxels, int count, Random& random) {
  const VoxelPicker pick(voxels);
  std::vector<int> seeds(count);
  for (int& seed : seeds) seed = pick(random.Uniform());
  std::ranges::sort(seeds);
  PointSet cloud = Chosen(voxels, seeds);
  std::fill_n(cloud.weights(), count, pick.total() / count);

  const int steps = 8 * count;
  const double first_range = std::max(0.5, 0.005 * count);
  std::vector<float> squared(cloud.padded_size());
  std::vector<int> near(count + 1);
  float limit = 1;  // A squared distance that takes in just enough points, going by the last step.
  for (int step = 0; step < steps; ++step) {
    const double time = static_cast<double>(step) / steps;
    const float range = first_range * std::pow(0.5 / first_range, time);
    const int moved = std::min<int>(count, std::ceil(kRanksMoved * range));
    const std::vector<float> drawn = voxels.Point(pick(random.Uniform()));
    SquaredDistances(cloud, drawn, squared);
    int found = 0;
    for (; found < moved; limit *= 2) {
      found = 0;
      for (int i = 0; i < count; ++i) {
        near[found] = i;
        found += squared[i] <= limit;
      }
    }
    std::sort(near.begin(), near.begin() + found,
              [&](int a, int b) { return std::pair(squared[a], a) < std::pair(squared[b], b); });
    limit = std::max(1.5F * squared[near[moved - 1]], limit / 16);
    limit = std::max(limit, 1e-6F);
    float pull = 0.3 * std::pow(0.05 / 0.3, time);
    const float decay = std::exp(-1 / range);
    for (int rank = 0; rank < moved; ++rank, pull *= decay) {
      for (int a = 0; a < 3; ++a) {
        float& place = cloud.axis(a)[near[rank]];
        place += pull * (drawn[a] - place);
      }
    }
  }
  return cloud;
}

float Spacing(const CleanMap& map, int count) {
  return map.grid.voxel_angstrom *
         std::cbrt(std::max(1.0F, static_cast<float>(map.voxels.size()) / count));
}

}  // namespace thaw::domains
