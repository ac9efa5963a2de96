#include "worker/stages/manifold/nlsa.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "proto/status_macros.h"
#include "worker/compute/gemm.h"
#include "worker/compute/symmetric.h"

namespace thaw::manifold {
namespace {

constexpr int kImagesPerWindowImage = 50;
constexpr int kFunctions = 8;  // The constant, and the windows' leading eigenfunctions.
constexpr int kHarmonics = 3;

// Each is the sum of C along a diagonal, so it follows from the one before on that diagonal.
Distances BetweenWindows(const Distances& sorted, int window) {
  const int count = sorted.count - window;
  Distances sums{count, AlignedVector<float>(int64_t{count} * count)};
  for (int l = 0; l < window; ++l) {
    for (int j = 0; j < count; ++j) sums.row(0)[j] += sorted.row(l)[j + l];
  }
  for (int i = 1; i < count; ++i) {
    float* row = sums.row(i);
    const float *above = sums.row(i - 1), *leaving = sorted.row(i - 1);
    const float* entering = sorted.row(i + window - 1) + window - 1;
    row[0] = sums.row(0)[i];
#pragma omp simd
    for (int j = 1; j < count; ++j) row[j] = above[j - 1] - leaving[j - 1] + entering[j];
  }
  return sums;
}

// The Wiener filter's factor at each frequency, for each window.
AlignedVector<float> WienerFactors(const Stack& stack, std::span<const int> order, int window) {
  const int64_t size = stack.frequencies, count = order.size() - window;
  AlignedVector<float> factors(count * size), sum(size, Nlsa::kWienerConstant);
  for (int l = 0; l < window; ++l) {
    std::transform(sum.begin(), sum.end(), stack.Gains(order[l]), sum.begin(), std::plus());
  }
  for (int64_t i = 0; i < count; ++i) {
    const float *leaving = stack.Gains(order[i]), *entering = stack.Gains(order[i + window]);
#pragma omp simd
    for (int k = 0; k < size; ++k) {
      factors[i * size + k] = 1 / sum[k];
      sum[k] += entering[k] - leaving[k];
    }
  }
  return factors;
}

// Adds the inner products of the rows.
void AddGram(const float* rows, int count, int64_t length, std::vector<double>& gram) {
  for (int a = 0; a < count; ++a) {
    for (int b = 0; b <= a; ++b) {
      float sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t k = 0; k < length; ++k) sum += rows[a * length + k] * rows[b * length + k];
      gram[b * count + a] = gram[a * count + b] += sum;
    }
  }
}

// Alternates least squares for the curve with the nearest τ on it.
std::vector<float> FitCosines(const std::vector<std::vector<float>>& psi) {
  constexpr int kSteps = 400, kMostRounds = 100;
  const int count = psi[0].size();
  const auto [low, high] = std::ranges::minmax(psi[0]);
  std::vector<float> tau(count);
  for (int i = 0; i < count; ++i) {
    const double cosine = (2 * psi[0][i] - low - high) / (high - low + 1e-20);
    tau[i] = std::acos(std::clamp(cosine, -1.0, 1.0)) / kPi;
  }
  std::array<double, kHarmonics> amplitudes{};
  std::array<std::array<float, kSteps>, kHarmonics> curve;
  for (int round = 0; round < kMostRounds; ++round) {
    double change = 0;
    for (int p = 0; p < kHarmonics; ++p) {
      double c = 0, cc = 0, y = 0, cy = 0;
      for (int i = 0; i < count; ++i) {
        const double cosine = std::cos(static_cast<float>((p + 1) * kPi) * tau[i]);
        c += cosine;
        cc += cosine * cosine;
        y += psi[p][i];
        cy += cosine * psi[p][i];
      }
      const double amplitude = (count * cy - c * y) / (count * cc - c * c + 1e-9);
      change = std::max(change, std::abs(amplitude - amplitudes[p]));
      amplitudes[p] = amplitude;
      for (int s = 0; s < kSteps; ++s) {
        curve[p][s] =
            amplitude * std::cos((p + 1) * kPi * s / (kSteps - 1)) + (y - amplitude * c) / count;
      }
    }
    if (change < 0.01 * std::abs(amplitudes[0])) break;
    for (int i = 0; i < count; ++i) {
      std::array<float, kSteps> misfits{};
      for (int p = 0; p < kHarmonics; ++p) {
        const float own = psi[p][i];
#pragma omp simd
        for (int s = 0; s < kSteps; ++s) misfits[s] += (curve[p][s] - own) * (curve[p][s] - own);
      }
      tau[i] = (std::ranges::min_element(misfits) - misfits.begin()) / (kSteps - 1.0);
    }
  }
  return tau;
}

}  // namespace

Stack Stack::Among(std::span<const int> images) const {
  const auto chosen = [&](const AlignedVector<float>& all) {
    const int64_t each = all.size() / size();
    AlignedVector<float> some(images.size() * each);
    for (size_t i = 0; i < images.size(); ++i) {
      std::copy_n(all.begin() + images[i] * each, each, some.begin() + i * each);
    }
    return some;
  };
  return {frequencies, chosen(filtered), chosen(gains), chosen(power)};
}

absl::StatusOr<Distances> DefocusTolerantDistances(const Manifolds& loops, const Stack& stack) {
  const int64_t count = stack.size();
  Distances distances{stack.size()};
  THAW_ASSIGN_OR_RETURN(distances.values,
                        loops.InnerProducts(count, stack.filtered, stack.filtered));
  THAW_ASSIGN_OR_RETURN(const AlignedVector<float> crossed,
                        loops.InnerProducts(count, stack.gains, stack.power));
  for (int64_t i = 0; i < count; ++i) {
    float* row = distances.row(i);
    for (int64_t j = 0; j < count; ++j) {
      row[j] = crossed[i * count + j] + crossed[j * count + i] - 2 * row[j];
    }
    row[i] = 0;
  }
  return distances;
}

int Nlsa::Window(int images) { return std::max(2, images / kImagesPerWindowImage); }

absl::StatusOr<Nlsa> Nlsa::Along(const Manifolds& loops, const Stack& stack,
                                 const Distances& distances, std::span<const float> coordinate) {
  Nlsa nlsa;
  std::vector<int>& order = nlsa.order_;
  order.resize(stack.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int i) { return coordinate[i]; });
  const int window = Window(stack.size()), count = stack.size() - window;
  THAW_ASSIGN_OR_RETURN(
      DiffusionMap map,
      Diffuse(loops, BetweenWindows(distances.Among(order), window), kFunctions - 1));
  map.coordinates.insert(map.coordinates.begin(), std::vector<float>(count, 1));
  std::vector<float> weighted(kFunctions * count);
  for (int i = 0; i < kFunctions * count; ++i) {
    weighted[i] = map.coordinates[i / count][i % count] * map.measure[i % count];
  }

  // Block l of window i is image i + C − 1 − l.
  const int64_t size = stack.frequencies, length = 2 * size;
  const AlignedVector<float> factors = WienerFactors(stack, order, window);
  AlignedVector<float> block(count * length), projected(window * kFunctions * length);
  std::vector<double> gram(kFunctions * kFunctions);
  for (int l = 0; l < window; ++l) {
    for (int64_t i = 0; i < count; ++i) {
      const float *image = stack.Filtered(order[i + window - 1 - l]), *factor = &factors[i * size];
      float* own = &block[i * length];
#pragma omp simd
      for (int k = 0; k < size; ++k) {
        own[k] = image[k] * factor[k];
        own[size + k] = image[size + k] * factor[k];
      }
    }
    float* own = &projected[l * kFunctions * length];
    Multiply(kFunctions, length, count, weighted.data(), block.data(), own);
    AddGram(own, kFunctions, length, gram);
  }

  const EigenSystem singular = EigenSystemOf(gram);
  std::vector<float> leading(2 * kFunctions), chronos(2 * count);
  for (int i = 0; i < 2 * kFunctions; ++i) {
    leading[i] = singular.vectors[i / kFunctions][i % kFunctions];
    const std::vector<float>& function = map.coordinates[i % kFunctions];
    for (int j = 0; j < count; ++j) chronos[2 * j + i / kFunctions] += leading[i] * function[j];
  }
  nlsa.parts_ = 2 * window;
  nlsa.spectra_.resize(nlsa.parts_ * length);
  for (int l = 0; l < window; ++l) {
    Multiply(2, length, kFunctions, leading.data(), &projected[l * kFunctions * length],
             &nlsa.spectra_[2 * l * length]);
  }
  // Frame j is the sum over l of block l of window j + l.
  for (int frame = 0; frame < count - window; ++frame) {
    nlsa.weights_.insert(nlsa.weights_.end(), &chronos[2 * frame], &chronos[2 * (frame + window)]);
  }
  return nlsa;
}

AlignedVector<float> Nlsa::Spectra(std::span<const int> frames) const {
  const int64_t length = spectra_.size() / parts_;
  std::vector<float> weights(frames.size() * parts_);
  for (size_t i = 0; i < frames.size(); ++i) {
    std::copy_n(&weights_[frames[i] * parts_], parts_, &weights[i * parts_]);
  }
  AlignedVector<float> spectra(frames.size() * length);
  Multiply(frames.size(), length, parts_, weights.data(), spectra_.data(), spectra.data());
  return spectra;
}

absl::StatusOr<std::vector<float>> Nlsa::Positions(const Manifolds& loops) const {
  // The frames in orthonormal axes of the parts' span.
  std::vector<double> gram(parts_ * parts_);
  AddGram(spectra_.data(), parts_, spectra_.size() / parts_, gram);
  const EigenSystem axes = EigenSystemOf(gram);
  const int count = frames();
  std::vector<float> points(count * parts_);
  std::vector<double> mean(parts_);
  for (int frame = 0; frame < count; ++frame) {
    const auto point = std::span(points).subspan(frame * parts_, parts_);
    for (int a = 0; a < parts_; ++a) {
      point[a] = std::sqrt(std::max(0.0, axes.values[a])) *
                 std::inner_product(axes.vectors[a].begin(), axes.vectors[a].end(),
                                    &weights_[frame * parts_], 0.0);
    }
    const double length =
        std::sqrt(std::inner_product(point.begin(), point.end(), point.begin(), 1e-30));
    for (int a = 0; a < parts_; ++a) mean[a] += (point[a] /= length) / count;
  }
  for (size_t i = 0; i < points.size(); ++i) points[i] -= mean[i % parts_];
  THAW_ASSIGN_OR_RETURN(const Distances distances, Distances::Euclidean(loops, count, points));
  THAW_ASSIGN_OR_RETURN(const DiffusionMap map, Diffuse(loops, distances, kHarmonics));

  std::vector<float> tau = FitCosines(map.coordinates);
  const auto [low, high] = std::ranges::minmax(tau);
  double trend = 0;
  for (int i = 0; i < count; ++i) trend += (2 * i + 1 - count) * tau[i];
  for (float& value : tau) value = (trend < 0 ? high - value : value - low) / (high - low + 1e-9F);
  return tau;
}

}  // namespace thaw::manifold
