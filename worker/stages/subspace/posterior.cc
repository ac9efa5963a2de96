#include "worker/stages/subspace/posterior.h"

#include <algorithm>
#include <cmath>

#include "worker/stages/subspace/algebra.h"

namespace thaw::subspace {
Posterior::Posterior(std::span<const float> products, int columns, double contrast_variance,
                     int rounds) {
  constexpr double kLeastContrast = 0.05;
  const float* correlations = &products[columns * columns];
  const double contrast_precision = 1 / contrast_variance;
  covariance[0][0] = 1 / (products[0] + contrast_precision);
  mean[0] = covariance[0][0] * (correlations[0] + contrast_precision);
  for (int round = 0; round < rounds; ++round) {
    scale = std::sqrt(std::pow(std::max(mean[0], kLeastContrast), 2) + covariance[0][0]);
    for (int i = 0; i < columns; ++i) {
      std::copy_n(&products[i * columns], columns, covariance[i]);
      covariance[i][i] += i == 0 ? contrast_precision : 1 / (scale * scale);
    }
    Invert(covariance, columns);
    for (int i = 0; i < columns; ++i) {
      mean[i] = covariance[i][0] * contrast_precision;
      for (int j = 0; j < columns; ++j) mean[i] += covariance[i][j] * correlations[j];
    }
  }
}

}  // namespace thaw::subspace
