#include "worker/stages/manifold/diffusion.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "proto/status_macros.h"
#include "worker/compute/symmetric.h"

namespace thaw::manifold {
namespace {

constexpr double kTune = 3;
constexpr int kSampledPairs = 4096;
// Eigenvalues that stand out converge in a few steps. The rest are noise, and need not.
constexpr int kSpareSteps = 16;

struct DistanceBin {
  double distance2 = 0, pairs = 0;
};

// A sample of the pairs of different points, in bins a quarter of an octave wide.
std::vector<DistanceBin> BinnedDistances(const Distances& distances) {
  constexpr int kDroppedBits = 21;
  const int64_t count = distances.count, all = count * count;
  const int64_t step = all / kSampledPairs | 1;
  std::vector<DistanceBin> bins(1 << (31 - kDroppedBits));
  double seen = 0;
  for (int64_t i = 0; i < all; i += step) {
    if (i % (count + 1) == 0) continue;
    const float distance2 = std::abs(distances.values[i]);
    DistanceBin& bin = bins[std::bit_cast<uint32_t>(distance2) >> kDroppedBits];
    bin.distance2 += distance2;
    ++bin.pairs;
    ++seen;
  }
  std::erase_if(bins, [](const DistanceBin& bin) { return bin.distance2 == 0; });
  for (DistanceBin& bin : bins) bin = {bin.distance2 / bin.pairs, bin.pairs * (all - count) / seen};
  return bins;
}

}  // namespace

absl::StatusOr<Distances> Distances::Euclidean(const Manifolds& loops, int count,
                                               std::span<const float> points) {
  Distances distances{count};
  THAW_ASSIGN_OR_RETURN(distances.values, loops.InnerProducts(count, points, points));
  std::vector<float> norms(count);
  for (int i = 0; i < count; ++i) norms[i] = distances.row(i)[i];
  for (int i = 0; i < count; ++i) {
    float* row = distances.row(i);
#pragma omp simd
    for (int j = 0; j < count; ++j) row[j] = norms[i] + norms[j] - 2 * row[j];
  }
  return distances;
}

Distances Distances::Among(std::span<const int> points) const {
  Distances chosen{static_cast<int>(points.size()),
                   AlignedVector<float>(points.size() * points.size())};
  for (int i = 0; i < chosen.count; ++i) {
    const float* from = row(points[i]);
    std::ranges::transform(points, chosen.row(i), [&](int j) { return from[j]; });
  }
  return chosen;
}

double FergusonBandwidth2(const Distances& distances) {
  constexpr double kStep = 0.4, kMargin = 5;
  const std::vector<DistanceBin> bins = BinnedDistances(distances);
  if (bins.empty()) return 1;
  // The curve rises from ln n to 2 ln n, and is scaled to run from −1 to 1. Its long flat ends
  // would fix the height and offset of any fit, so only the slope and the middle are free.
  const double first = std::log(bins.front().distance2) - kMargin;
  const int steps = (std::log(bins.back().distance2) + kMargin - first) / kStep;
  std::vector<double> curve(steps);
  double middle = first, slope = 1;
  for (int i = 0; i < steps; ++i) {
    const double rate = 0.5 / std::exp(first + i * kStep);
    double sum = distances.count;
    for (const DistanceBin& bin : bins) {
      if (bin.distance2 * rate < 10) sum += bin.pairs * std::exp(-bin.distance2 * rate);
    }
    curve[i] = 2 * std::log(sum) / std::log(distances.count) - 3;
    if (curve[i] < 0) middle = first + i * kStep;
  }
  for (int round = 0; round < 6; ++round) {
    double ss = 1e-6, sm = 0, mm = 1e-6, s_pull = 0, m_pull = 0;
    for (int i = 0; i < steps; ++i) {
      const double offset = first + i * kStep - middle, value = std::tanh(slope * offset);
      const double by_slope = (1 - value * value) * offset, by_middle = (value * value - 1) * slope;
      ss += by_slope * by_slope;
      sm += by_slope * by_middle;
      mm += by_middle * by_middle;
      s_pull += by_slope * (curve[i] - value);
      m_pull += by_middle * (curve[i] - value);
    }
    const double determinant = ss * mm - sm * sm;
    slope = std::clamp(slope + (mm * s_pull - sm * m_pull) / determinant, slope / 2, slope * 2);
    middle += std::clamp((ss * m_pull - sm * s_pull) / determinant, -1.0, 1.0);
  }
  return kTune * kTune * 2 * std::exp(middle);
}

absl::StatusOr<DiffusionMap> Diffuse(const Manifolds& loops, const Distances& distances,
                                     int dimensions) {
  const int count = distances.count;
  const int steps = std::min(count - 1, 2 * dimensions + kSpareSteps);
  THAW_ASSIGN_OR_RETURN(const Krylov krylov, loops.Diffuse(count, distances.values,
                                                           FergusonBandwidth2(distances), steps));
  std::vector<double> tridiagonal(steps * steps);
  for (int j = 0; j < steps; ++j) {
    tridiagonal[j * steps + j] = krylov.diagonal[j];
    if (j > 0) tridiagonal[j * steps + j - 1] = tridiagonal[(j - 1) * steps + j] = krylov.beside[j];
  }
  const EigenSystem system = EigenSystemOf(tridiagonal);
  DiffusionMap map{.measure = std::vector<float>(count),
                   .eigenvalues = {system.values.begin(), system.values.begin() + dimensions}};
  for (int i = 0; i < count; ++i) map.measure[i] = krylov.vectors[i] * krylov.vectors[i];
  for (int k = 0; k < dimensions; ++k) {
    std::vector<float>& psi = map.coordinates.emplace_back(count);
    for (int j = 0; j < steps; ++j) {
      const float weight = system.vectors[k][j], *vector = &krylov.vectors[(j + 1) * count];
#pragma omp simd
      for (int i = 0; i < count; ++i) psi[i] += weight * vector[i];
    }
    for (int i = 0; i < count; ++i) psi[i] /= krylov.vectors[i];
  }
  return map;
}

}  // namespace thaw::manifold
