#include "worker/compute/sliced_wasserstein.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/compute/cpu/sliced_wasserstein.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "worker/compute/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace thaw::cpu::HWY_NAMESPACE {

// Adds the weights of points [begin, end) to bin slope · position + intercept.
void Histogram(const PointSet& mass, int begin, int end, const Vector3& slope, float intercept,
               float* bins) {
  const Floats d;
  const float *x = mass.axis(0), *y = mass.axis(1), *z = mass.axis(2), *weights = mass.weights();
  const Vector along_x = Splat(slope.x), along_y = Splat(slope.y), along_z = Splat(slope.z);
  std::array<int32_t, 1024> indices;
  for (int first = begin; first < end; first += indices.size()) {
    const int count = std::min<int>(indices.size(), end - first);
    for (int i = 0; i < count; i += kWidth) {
      Vector place = hn::MulAdd(hn::Load(d, x + first + i), along_x, Splat(intercept));
      place = hn::MulAdd(hn::Load(d, y + first + i), along_y, place);
      place = hn::MulAdd(hn::Load(d, z + first + i), along_z, place);
      hn::StoreU(hn::NearestInt(place), Ints(), &indices[i]);
    }
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i) bins[indices[i]] += weights[first + i];
  }
}

// The least and greatest of `count` values, of which there is at least one.
void Extremes(const float* values, int count, float& low, float& high) {
  Vector least = Splat(values[0]);
  Vector most = least;
  int i = 0;
  for (; i + kWidth <= count; i += kWidth) {
    least = hn::Min(least, hn::Load(Floats(), values + i));
    most = hn::Max(most, hn::Load(Floats(), values + i));
  }
  for (; i < count; ++i) {
    least = hn::Min(least, Splat(values[i]));
    most = hn::Max(most, Splat(values[i]));
  }
  low = hn::GetLane(hn::MinOfLanes(Floats(), least));
  high = MaxOf(most);
}

float SquaredDifference(const float* first, const float* second, size_t size) {
  Vector sum = Splat(0);
  for (size_t i = 0; i < size; i += kWidth) {
    const Vector difference = hn::LoadU(Floats(), first + i) - hn::LoadU(Floats(), second + i);
    sum = sum + difference * difference;
  }
  return SumOf(sum);
}

}  // namespace thaw::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::cpu {
HWY_EXPORT(Histogram);
HWY_EXPORT(Extremes);
HWY_EXPORT(SquaredDifference);
}  // namespace thaw::cpu

namespace thaw {
namespace {

using namespace cpu;

constexpr int kBins = 4096;  // Across the mass: they fill half of a first-level cache.
constexpr int kCells = 256;
// A group of directions shares each run of points while it is in the second-level cache.
constexpr size_t kGroup = 5;
constexpr int kRun = 16384;

struct Projection {
  Vector3 slope;
  float per_length = 0;
  float intercept = 0;
  std::array<float, kBins> bins{};
};

using CellEdges = std::array<double, kCells + 1>;

// The quantile function's mean over each cell, in bins.
std::array<double, kCells> CellMeans(std::span<const float> bins, const CellEdges& edges) {
  const double total = std::transform_reduce(bins.begin(), bins.end(), 0.0, std::plus(),
                                             [](double mass) { return mass; });
  std::array<double, kCells> means{};
  double below = 0;   // The mass in the bins before `bin`,
  double moment = 0;  // and its first moment.
  double last_integral = 0;
  size_t bin = 0;
  for (int cell = 0; cell < kCells; ++cell) {
    const double edge = edges[cell + 1] * total;
    for (; bin + 1 < bins.size() && below + bins[bin] < edge; ++bin) {
      below += bins[bin];
      moment += static_cast<double>(bins[bin]) * bin;
    }
    const double integral = moment + (edge - below) * bin;
    means[cell] = (integral - last_integral) / (edge - edges[cell] * total);
    last_integral = integral;
  }
  return means;
}

}  // namespace

std::vector<float> SlicedQuantiles(const PointSet& mass, std::span<const Vector3> directions) {
  std::array<float, 3> middle{};
  std::array<float, 3> half{};
  for (int a = 0; a < 3; ++a) {
    float low = 0;
    float high = 0;
    HWY_DYNAMIC_DISPATCH(Extremes)(mass.axis(a), mass.size(), low, high);
    middle[a] = (low + high) / 2;
    // A lone point still needs bins that are wider than its rounding.
    half[a] = std::max({(high - low) / 2, 0.01F * std::abs(middle[a]), 1e-6F});
  }
  CellEdges edges{};
  for (int cell = 0; cell <= kCells; ++cell) {
    edges[cell] = (1 - std::cos(std::numbers::pi * cell / kCells)) / 2;
  }

  std::vector<float> quantiles(directions.size() * kCells);
#pragma omp parallel for schedule(dynamic)
  for (size_t first = 0; first < directions.size(); first += kGroup) {
    std::vector<Projection> group(std::min(kGroup, directions.size() - first));
    for (size_t k = 0; k < group.size(); ++k) {
      const Vector3& u = directions[first + k];
      const float reach =
          std::abs(u.x) * half[0] + std::abs(u.y) * half[1] + std::abs(u.z) * half[2];
      group[k].per_length = (kBins - 4) / (2 * reach);
      group[k].slope = u * group[k].per_length;
      group[k].intercept = kBins / 2.0F - Dot(group[k].slope, {middle[0], middle[1], middle[2]});
    }
    for (int begin = 0; begin < mass.size(); begin += kRun) {
      for (Projection& one : group) {
        HWY_DYNAMIC_DISPATCH(Histogram)
        (mass, begin, std::min(begin + kRun, mass.size()), one.slope, one.intercept,
         one.bins.data());
      }
    }
    float* out = &quantiles[first * kCells];
    for (const Projection& one : group) {
      const std::array<double, kCells> means = CellMeans(one.bins, edges);
      for (int cell = 0; cell < kCells; ++cell) {
        *out++ = (means[cell] - one.intercept) / one.per_length *
                 std::sqrt((edges[cell + 1] - edges[cell]) / directions.size());
      }
    }
  }
  return quantiles;
}

double SlicedDistance(std::span<const float> first, std::span<const float> second) {
  return std::sqrt(
      HWY_DYNAMIC_DISPATCH(SquaredDifference)(first.data(), second.data(), first.size()));
}

}  // namespace thaw
#endif
