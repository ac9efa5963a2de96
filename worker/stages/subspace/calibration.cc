#include "worker/stages/subspace/calibration.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/stages/subspace/algebra.h"
#include "worker/stages/subspace/posterior.h"

namespace thaw::subspace {
namespace {

constexpr int kRounds = 25;
constexpr int kParticlesPerBlock = 256;  // Sums go block by block, whatever the number of threads.
constexpr double kLeastReliability = 0.02;

// The products with the first columns of a basis, after it is multiplied by `change`.
void ChangeProducts(const float* products, int columns, const Matrix& change, float* result) {
  const int k = change.rows;
  double partial[Posterior::kMost + 1][Posterior::kMost];
  for (int i = 0; i <= k; ++i) {
    const float* row = products + (i < k ? i : columns) * columns;
    std::fill_n(partial[i], k, 0);
    for (int l = 0; l < k; ++l) {
      for (int j = 0; j < k; ++j) partial[i][j] += row[l] * change(l, j);
    }
  }
  for (int i = 0; i < k * k; ++i) {
    double sum = 0;
    for (int l = 0; l < k; ++l) sum += change(l, i / k) * partial[l][i % k];
    result[i] = sum;
  }
  std::copy_n(partial[k], k, result + k * k);
}

// Means over the particles, for v = (a, u): of v, of v·vᵀ, and of the same over the scale squared.
struct Moments {
  explicit Moments(int k) : first(k, 1), plain(k, k), scaled(k, k) {}

  Matrix first, plain, scaled;
};

Moments Expect(std::span<const float> products, int columns, const Matrix& change,
               double contrast_variance) {
  const int k = change.rows;
  const int record = (columns + 1) * columns;
  const int count = products.size() / record;
  std::vector<Moments> blocks((count - 1) / kParticlesPerBlock + 1, Moments(k));
#pragma omp parallel for schedule(dynamic)
  for (int block = 0; block < std::ssize(blocks); ++block) {
    Moments& sums = blocks[block];
    std::vector<float> changed((k + 1) * k);
    for (int i = block * kParticlesPerBlock; i < std::min(count, (block + 1) * kParticlesPerBlock);
         ++i) {
      ChangeProducts(&products[i * record], columns, change, changed.data());
      const Posterior posterior(changed, k, contrast_variance, 2);
      for (int j = 0; j < k; ++j) sums.first.values[j] += posterior.mean[j];
      for (int j = 0; j < k * k; ++j) {
        const double moment = posterior.SecondMoment(j / k, j % k);
        sums.plain.values[j] += moment;
        sums.scaled.values[j] += moment / (posterior.scale * posterior.scale);
      }
    }
  }
  Moments means(k);
  for (const Moments& sums : blocks) {
    for (int j = 0; j < k; ++j) means.first.values[j] += sums.first.values[j] / count;
    for (int j = 0; j < k * k; ++j) {
      means.plain.values[j] += sums.plain.values[j] / count;
      means.scaled.values[j] += sums.scaled.values[j] / count;
    }
  }
  return means;
}

// Without the first row and column.
Matrix Coordinates(const Matrix& matrix) {
  Matrix part(matrix.rows - 1, matrix.rows - 1);
  for (int i = 0; i < part.rows; ++i) {
    for (int j = 0; j < part.rows; ++j) part(i, j) = matrix(i + 1, j + 1);
  }
  return part;
}

// The change of basis that makes these moments the prior's, from u = a · offset + u′ and
// a = a′ + slope · u′. Also updates the contrast's variance.
Matrix Maximise(const Moments& moments, double& contrast_variance) {
  const int k = moments.plain.rows;
  Matrix centre = Matrix::Identity(k);
  Matrix uncentre = centre;
  for (int j = 1; j < k; ++j) {
    uncentre(j, 0) = moments.scaled(j, 0) / moments.scaled(0, 0);
    centre(j, 0) = -uncentre(j, 0);
  }
  const Matrix first = centre * moments.first;
  Matrix spread = centre * moments.plain * centre.Transposed();
  for (int j = 0; j < k * k; ++j) spread.values[j] -= first.values[j / k] * first.values[j % k];

  const Matrix whitening = Cholesky(Coordinates(spread)).inverse;
  const Matrix precision = whitening.Transposed() * whitening;
  const Matrix root = Cholesky(Coordinates(centre * moments.scaled * centre.Transposed())).lower;
  Matrix lean = Matrix::Identity(k);
  Matrix stretch = lean;
  double contrast = first(0, 0);
  contrast_variance = spread(0, 0);
  for (int j = 1; j < k; ++j) {
    for (int l = 1; l < k; ++l) {
      lean(0, j) += precision(j - 1, l - 1) * spread(l, 0);
      stretch(j, l) = root(j - 1, l - 1);
    }
    contrast -= lean(0, j) * first(j, 0);
    contrast_variance -= lean(0, j) * spread(j, 0);
  }
  contrast_variance = std::max(contrast_variance / (contrast * contrast), kLeastContrastVariance);
  for (double& value : stretch.values) value *= contrast;
  return uncentre * lean * stretch;
}

// Multiplies as many maps as the matrix has rows.
void ChangeMaps(std::span<Map> maps, const Matrix& change) {
  const std::vector<Map> old(maps.begin(), maps.begin() + change.rows);
#pragma omp parallel for
  for (int j = 0; j < change.rows; ++j) {
    std::ranges::fill(maps[j], 0);
    for (int l = 0; l < change.rows; ++l) {
      const float factor = change(l, j);
      for (size_t i = 0; i < old[l].size(); ++i) maps[j][i] += factor * old[l][i];
    }
  }
}

double MeanProduct(const Map& a, const Map& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0) / a.size();
}

// Rotates the components to their principal axes, and their correlations with them.
void Diagonalise(std::span<Map> components, std::span<double> correlations) {
  const int count = components.size();
  Matrix products(count, count);
  for (int i = 0; i < count; ++i) {
    for (int j = 0; j <= i; ++j)
      products(i, j) = products(j, i) = MeanProduct(components[i], components[j]);
  }
  const Matrix axes = Svd(products).left;
  ChangeMaps(components, axes);
  const std::vector<double> old(correlations.begin(), correlations.end());
  for (int j = 0; j < count; ++j) {
    double sum = 0;
    double total = 0;
    for (int l = 0; l < count; ++l) {
      const double share = axes(l, j) * axes(l, j) * products(l, l);
      sum += share * old[l];
      total += share;
    }
    correlations[j] = sum / total;
  }
}

}  // namespace

Components Calibrate(const Setting& setting, Fit fit, std::span<const float> products,
                     int dimensions) {
  Components result{std::move(fit.halves[0]), std::move(fit.correlations)};
  Basis& basis = result.basis;
  result.signal = std::ranges::count_if(
      result.correlations, [&](double correlation) { return correlation >= setting.threshold; });
  Matrix change = Matrix::Identity(result.signal + 1);
  for (int round = 0; round < kRounds; ++round) {
    const Moments moments = Expect(products, basis.columns.size(), change, basis.contrast_variance);
    change = change * Maximise(moments, basis.contrast_variance);
  }
  ChangeMaps(basis.columns, change);
  const std::span<Map> components = std::span(basis.columns).subspan(1);
  if (result.signal > 0) {
    Diagonalise(components.first(result.signal),
                std::span(result.correlations).first(result.signal));
  }

  double previous = HUGE_VAL;
  for (int j = 0; j < std::ssize(components); ++j) {
    Map& map = components[j];
    const double own = std::sqrt(MeanProduct(map, map));
    double deviation = own;
    if (j >= result.signal) {
      // It was fitted to noise too, which its correlation measures once that of chance is removed.
      const double excess = result.correlations[j] / setting.threshold - 0.5;
      deviation = std::min(0.99 * previous, own * std::sqrt(std::max(excess, kLeastReliability)));
      if (j >= dimensions) deviation = 0;
    }
    const float factor = own > 0 ? deviation / own : 0;
    for (float& value : map) value *= factor;
    result.deviations.push_back(deviation / std::pow(basis.frame.box_pixels, 3));
    previous = deviation;
  }
  return result;
}

}  // namespace thaw::subspace
