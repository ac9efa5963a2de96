#include "worker/stages/subtraction/outliers.h"

#include <algorithm>
#include <cmath>

namespace thaw::subtraction {
namespace {

constexpr float kLumpDeviations = 2.7F;
// A lump's mark is blurred and multiplied by this, so that it covers the lump's fringe too.
constexpr float kWidening = 5;

// A Gaussian of about 14 Å: the size of a protein's domain.
Matrix Blurred(const Matrix& polar) {
  static const Matrix along_ray = [] {
    Matrix blur = Matrix::Zeros(kWallSamples, kWallSamples);
    for (int i = 0; i < kWallSamples; ++i) {
      for (int j = std::max(0, i - 7); j < std::min(kWallSamples, i + 8); ++j) {
        blur(i, j) = std::exp((i - j) * (j - i) / 11.0F) / std::sqrt(11 * kPi);
      }
    }
    return blur;
  }();
  constexpr float kAcrossRays[] = {0.02F, 0.055F, 0.12F, 0.19F, 0.23F, 0.19F, 0.12F, 0.055F, 0.02F};
  Matrix blurred = Matrix::Zeros(polar.rows, kWallSamples);
  for (int i = 0; i < polar.rows; ++i) {
    float* to = blurred.row(i);
    for (int offset = -4; offset <= 4; ++offset) {
      const float* from = polar.row((i + offset + polar.rows) % polar.rows);
#pragma omp simd
      for (int j = 0; j < kWallSamples; ++j) to[j] += kAcrossRays[offset + 4] * from[j];
    }
  }
  return blurred * along_ray;
}

}  // namespace

Matrix OutlierWeights(const Polar& residual, const WallGrid& grid) {
  Matrix lumps = Blurred(residual.values);
  // Near the centre the rays crowd together, and blurring across them removes less noise.
  std::vector<float> mean(kWallSamples), count(kWallSamples, 1e-3F), scale(kWallSamples);
  for (int i = 0; i < grid.angles; ++i) {
    const float *lump = lumps.row(i), *seen = residual.seen.row(i);
#pragma omp simd
    for (int j = 0; j < kWallSamples; ++j) {
      mean[j] += seen[j] * lump[j];
      count[j] += seen[j];
    }
  }
  for (int j = 0; j < kWallSamples; ++j) {
    mean[j] /= count[j];
    scale[j] = std::sqrt(std::clamp(grid.areas[j] / grid.areas[kOutlineSample], 0.25F, 1.0F));
  }
  std::vector<float> sizes;
  for (int i = 0; i < grid.angles; ++i) {
    float* lump = lumps.row(i);
    const float* seen = residual.seen.row(i);
#pragma omp simd
    for (int j = 0; j < kWallSamples; ++j) lump[j] = seen[j] * (lump[j] - mean[j]) * scale[j];
    for (int j = 2; i % 3 == 0 && j < kWallSamples; j += 5) {
      if (seen[j] > 0) sizes.push_back(std::abs(lump[j]));
    }
  }
  const float per_deviation = 0.6745F / (Median(sizes) + 1e-20F);
  float* values = lumps.values.data();
#pragma omp simd
  for (size_t i = 0; i < lumps.values.size(); ++i) {
    // Hollows count as lumps do. Otherwise the noise that is kept would have a negative mean.
    const float z = values[i] * per_deviation;
    values[i] = Lesser(Greater(std::fabs(z) - kLumpDeviations, 0), 1);
  }
  Matrix weights = Blurred(lumps);
  values = weights.values.data();
#pragma omp simd
  for (size_t i = 0; i < weights.values.size(); ++i)
    values[i] = Greater(0.03F, 1 - kWidening * values[i]);
  return weights;
}

}  // namespace thaw::subtraction
