#include "worker/stages/many/kriging.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/stages/subspace/algebra.h"

namespace thaw::many {
namespace {

// The mean r at which to stop adding landmarks. It leaves a particle with z = 12 about the error of
// the search itself.
constexpr double kSpannedResidual = 2e-3;
// The search's own error, as an r.
constexpr double kSearchResidual = 1e-4;
// z² / 2 exceeds the log-likelihood by about this, which the pose's prior takes.
constexpr double kPosePriorNats = 10;
// A landmark this far behind the best counts for half in measuring a particle's roughness.
constexpr double kHalfWeightNats = 6;

double Variogram(const Points& points, int a, int b) {
  return -std::expm1(-points.SquaredDistance(a, b));
}

}  // namespace

// Pivoted Cholesky factorisation: the next landmark is the model that the others span worst.
std::vector<int> ChooseLandmarks(const Points& points, int group, int most) {
  const int count = points.size();
  const auto distances_to = [&](int model) {
    std::vector<double> squares(count);
#pragma omp parallel for
    for (int m = 0; m < count; ++m) squares[m] = Variogram(points, model, m);
    return squares;
  };
  const auto largest = [](const std::vector<double>& values) -> int {
    return std::ranges::max_element(values) - values.begin();
  };
  std::vector<int> landmarks = {largest(distances_to(0))};
  const std::vector<double> to_origin = distances_to(landmarks[0]);
  std::vector<double> residuals = to_origin;
  std::vector<std::vector<double>> factors;
  while (std::ssize(landmarks) < most) {
    if (landmarks.size() % group == 0 && landmarks.size() > Stencil::kSize &&
        std::reduce(residuals.begin(), residuals.end()) < kSpannedResidual * count) {
      break;
    }
    std::vector<double> unchosen = residuals;
    for (const int landmark : landmarks) unchosen[landmark] = -HUGE_VAL;
    const int pivot = landmarks.emplace_back(largest(unchosen));
    std::vector<double> factor = distances_to(pivot);
    const double scale = 1 / std::sqrt(std::max(residuals[pivot], 0.0) + kSearchResidual / 10);
    for (int m = 0; m < count; ++m) {
      double product = (to_origin[pivot] + to_origin[m] - factor[m]) / 2;
      for (const std::vector<double>& earlier : factors) product -= earlier[pivot] * earlier[m];
      factor[m] = product * scale;
      residuals[m] -= factor[m] * factor[m];
    }
    factors.push_back(std::move(factor));
  }
  return landmarks;
}

double Stencil::Apply(std::span<const double> landmark_logs) const {
  double sum = 0;
  for (int i = 0; i < kSize; ++i) sum += weights[i] * landmark_logs[landmarks[i]];
  return sum;
}

// With C the products of the steps from a model to its landmarks, the weights that sum to one and
// leave the least r = wᵀCw are proportional to C⁻¹1.
Kriging::Kriging(const Points& points, std::span<const int> landmarks)
    : landmarks_(landmarks.begin(), landmarks.end()), stencils_(points.size()) {
  const int count = landmarks.size();
  std::vector<double> squares(stencils_.size() * count);
#pragma omp parallel for
  for (size_t i = 0; i < squares.size(); ++i) {
    squares[i] = Variogram(points, i / count, landmarks[i % count]);
  }
  constexpr int kSize = Stencil::kSize;
  for (int model = 0; model < points.size(); ++model) {
    const double* own = &squares[model * count];
    std::vector<int> near(count);
    std::iota(near.begin(), near.end(), 0);
    std::erase_if(near, [&](int place) { return landmarks[place] == model; });
    std::ranges::stable_sort(near, {}, [&](int place) { return own[place]; });
    double matrix[kSize][kSize];
    for (int i = 0; i < kSize; ++i) {
      for (int j = 0; j < kSize; ++j) {
        matrix[i][j] =
            (own[near[i]] + own[near[j]] - squares[landmarks[near[i]] * count + near[j]]) / 2;
      }
      matrix[i][i] += kSearchResidual;
    }
    subspace::Invert(matrix, kSize);
    Stencil& stencil = stencils_[model];
    std::array<double, kSize> sums{};
    for (int i = 0; i < kSize; ++i) sums[i] = std::reduce(matrix[i], matrix[i] + kSize);
    stencil.residual = 1 / std::reduce(sums.begin(), sums.end());
    for (int i = 0; i < kSize; ++i) {
      stencil.landmarks[i] = near[i];
      stencil.weights[i] = sums[i] * stencil.residual;
    }
  }
}

// A weak particle's likelihood is a sum over many poses, which is smoother than z² says. How well
// its landmarks predict one another shows that.
double Kriging::SquaredSignal(std::span<const double> landmark_logs) const {
  const double best = std::ranges::max(landmark_logs);
  double errors = 0;
  double residuals = 0;
  for (size_t i = 0; i < landmarks_.size(); ++i) {
    const Stencil& others = stencils_[landmarks_[i]];
    const double weight = 1 / (1 + std::pow((best - landmark_logs[i]) / kHalfWeightNats, 2));
    errors +=
        weight * std::pow(others.Apply(landmark_logs) - landmark_logs[i], 2) / others.residual;
    residuals += weight;
  }
  return std::min(2 * (std::max(best, 0.0) + kPosePriorNats), errors / residuals);
}

void Kriging::Predict(std::span<const double> landmark_logs, std::span<double> logs,
                      std::span<double> variances) const {
  const double signal2 = SquaredSignal(landmark_logs);
  for (size_t model = 0; model < stencils_.size(); ++model) {
    logs[model] = stencils_[model].Apply(landmark_logs);
    variances[model] = signal2 * stencils_[model].residual;
  }
  for (size_t i = 0; i < landmarks_.size(); ++i) {
    logs[landmarks_[i]] = landmark_logs[i];
    variances[landmarks_[i]] = 0;
  }
}

}  // namespace thaw::many
