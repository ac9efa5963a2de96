#include "worker/compute/kmeans.h"

#include <algorithm>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/compute/cpu/kmeans.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace thaw::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, PointSet::kBlock>;

void SquaredDistances(const PointSet& points, const float* query, float* squared) {
  const Floats d;
  const size_t size = points.padded_size();
  const int dimensions = points.dimensions();
  const float* values = points.axis(0);
  for (size_t i = 0; i < size; i += hn::Lanes(d)) {
    auto sum = hn::Zero(d);
    for (int a = 0; a < dimensions; ++a) {
      const auto offset = hn::Load(d, values + a * size + i) - hn::Set(d, query[a]);
      sum = hn::MulAdd(offset, offset, sum);
    }
    hn::StoreU(sum, d, squared + i);
  }
}

// A known number of dimensions keeps the points in registers; 0 stands for any.
template <int Dimensions>
void NearestIn(const PointSet& points, const PointSet& centres, Assignment& nearest) {
  const Floats d;
  const hn::RebindToSigned<Floats> whole;
  const size_t size = points.padded_size();
  const size_t stride = centres.padded_size();
  const int dimensions = Dimensions > 0 ? Dimensions : points.dimensions();
  const float* values = points.axis(0);
  const float* centre = centres.axis(0);
  for (size_t i = 0; i < size; i += hn::Lanes(d)) {
    auto least = hn::Set(d, std::numeric_limits<float>::max());
    auto label = hn::Zero(whole);
    for (int c = 0; c < centres.size(); ++c) {
      auto sum = hn::Zero(d);
#pragma GCC unroll 3
      for (int a = 0; a < dimensions; ++a) {
        const auto offset = hn::Load(d, values + a * size + i) - hn::Set(d, centre[a * stride + c]);
        sum = hn::MulAdd(offset, offset, sum);
      }
      label = hn::IfThenElse(hn::RebindMask(whole, sum < least), hn::Set(whole, c), label);
      least = hn::Min(least, sum);
    }
    hn::StoreU(label, whole, &nearest.labels[i]);
    hn::StoreU(least, d, &nearest.squared_distances[i]);
  }
}

void Nearest(const PointSet& points, const PointSet& centres, Assignment& nearest) {
  (points.dimensions() == 3 ? NearestIn<3> : NearestIn<0>)(points, centres, nearest);
}

}  // namespace thaw::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::cpu {
HWY_EXPORT(SquaredDistances);
HWY_EXPORT(Nearest);
}  // namespace thaw::cpu

namespace thaw {

void SquaredDistances(const PointSet& points, std::span<const float> query,
                      std::span<float> squared) {
  using namespace cpu;
  HWY_DYNAMIC_DISPATCH(SquaredDistances)(points, query.data(), squared.data());
}

Assignment NearestCentres(const PointSet& points, const PointSet& centres) {
  using namespace cpu;
  Assignment nearest{std::vector<int>(points.padded_size()),
                     std::vector<float>(points.padded_size())};
  HWY_DYNAMIC_DISPATCH(Nearest)(points, centres, nearest);
  nearest.labels.resize(points.size());
  nearest.squared_distances.resize(points.size());
  return nearest;
}

PointSet SeedCentres(const PointSet& points, int count, absl::FunctionRef<double()> uniform) {
  PointSet centres(points.dimensions(), count);
  std::vector<float> least(points.size(), 1);
  std::vector<float> squared(points.padded_size());
  std::vector<double> cumulative(points.size());
  for (int c = 0; c < count; ++c) {
    double total = 0;
    for (int i = 0; i < points.size(); ++i) cumulative[i] = total += points.weights()[i] * least[i];
    const int chosen =
        std::upper_bound(cumulative.begin(), cumulative.end() - 1, uniform() * total) -
        cumulative.begin();
    centres.Copy(c, points, chosen);
    SquaredDistances(points, points.Point(chosen), squared);
    for (int i = 0; i < points.size(); ++i) {
      least[i] = c == 0 ? squared[i] : std::min(least[i], squared[i]);
    }
  }
  return centres;
}

Clusters RefineCentres(const PointSet& points, PointSet centres, int max_iterations) {
  Clusters clusters{std::move(centres), {}, std::numeric_limits<double>::infinity()};
  const float* weights = points.weights();
  for (int iteration = 0; iteration < max_iterations; ++iteration) {
    Assignment nearest = NearestCentres(points, clusters.centres);
    std::vector<double> masses(clusters.centres.size());
    double inertia = 0;
    for (int i = 0; i < points.size(); ++i) {
      masses[nearest.labels[i]] += weights[i];
      inertia += weights[i] * nearest.squared_distances[i];
    }
    for (int a = 0; a < points.dimensions(); ++a) {
      std::vector<double> sums(masses.size());
      const float* values = points.axis(a);
      for (int i = 0; i < points.size(); ++i) sums[nearest.labels[i]] += weights[i] * values[i];
      for (size_t c = 0; c < sums.size(); ++c) {
        if (masses[c] > 0) clusters.centres.axis(a)[c] = sums[c] / masses[c];
      }
    }
    std::ranges::copy(masses, clusters.centres.weights());
    clusters.labels = std::move(nearest.labels);
    const bool settled = inertia >= (1 - 1e-4) * clusters.inertia;
    clusters.inertia = inertia;
    if (settled) break;
  }
  return clusters;
}

}  // namespace thaw
#endif
