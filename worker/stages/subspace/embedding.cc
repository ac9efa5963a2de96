#include "worker/stages/subspace/embedding.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "worker/stages/subspace/algebra.h"
#include "worker/stages/subspace/mixture.h"

namespace thaw::subspace {
namespace {

constexpr int64_t kParticlesForPrior = 20000;

using Square = double[Posterior::kMost][Posterior::kMost];

std::vector<double> Missing(int64_t count) {
  std::vector<double> values(count, std::numeric_limits<double>::quiet_NaN());
  return values;
}

// One particle of some Measurements.
struct Measurement {
  Measurement(const Measurements& all, int64_t particle)
      : stride(all.dimensions),
        mean(&all.means[particle * stride]),
        covariances(&all.covariances[particle * stride * stride]) {}

  double Covariance(int i, int j) const { return covariances[i * stride + j]; }

  // Takes the prior out of the first `d` coordinates.
  template <int kRoom>
  void Likelihood(int d, double (&precision)[kRoom][kRoom], double* pull) const {
    for (int i = 0; i < d; ++i) std::copy_n(covariances + i * stride, d, precision[i]);
    Invert(precision, d);
    for (int i = 0; i < d; ++i) {
      pull[i] = 0;
      for (int j = 0; j < d; ++j) pull[i] += precision[i][j] * mean[j];
      precision[i][i] -= 1;
    }
  }

  int stride;
  const double* mean;
  const double* covariances;
};

void WriteLikelihood(const Measurement& measurement, int d, double* unbiased, double* precisions) {
  Square matrix;
  double pull[Posterior::kMost];
  measurement.Likelihood(d, matrix, pull);
  for (int i = 0; i < d; ++i) {
    matrix[i][i] += 1e-9;  // An image may say nothing at all about a component.
    for (int j = 0; j <= i; ++j) precisions[i * d + j] = precisions[j * d + i] = matrix[i][j];
  }
  Invert(matrix, d);
  for (int i = 0; i < d; ++i) {
    unbiased[i] = 0;
    for (int j = 0; j < d; ++j) unbiased[i] += matrix[i][j] * pull[j];
  }
}

// The prior changes for the first `m` coordinates. The rest follow by their regression on those.
void WritePosterior(const Measurement& measurement, const Mixture& prior, int m, int d,
                    double* coordinates, double* covariances) {
  Quadratic likelihood;
  measurement.Likelihood(m, likelihood.precision, likelihood.pull);
  const Gaussian posterior = prior.Posterior(likelihood);
  double slopes[Posterior::kMost][kMixtureDimensions];
  for (int i = 0; i < d; ++i) {
    coordinates[i] = measurement.mean[i];
    for (int a = 0; a < m; ++a) {
      slopes[i][a] = measurement.Covariance(i, a);
      for (int b = 0; b < m; ++b)
        slopes[i][a] += measurement.Covariance(i, b) * likelihood.precision[b][a];
      coordinates[i] += slopes[i][a] * (posterior.mean[a] - measurement.mean[a]);
    }
    for (int j = 0; j <= i; ++j) {
      double value = measurement.Covariance(i, j);
      for (int a = 0; a < m; ++a) {
        for (int b = 0; b < m; ++b) {
          value += slopes[i][a] * (posterior.covariance[a][b] - measurement.Covariance(a, b)) *
                   slopes[j][b];
        }
      }
      covariances[i * d + j] = covariances[j * d + i] = value;
    }
  }
}

}  // namespace

Measurements Measurements::Blank(std::vector<int64_t> rows, int dimensions) {
  const int64_t count = rows.size();
  const int d = std::max(dimensions, kMixtureDimensions);
  return {std::move(rows), d, Missing(count), Missing(count * d), Missing(count * d * d)};
}

void Measurements::Set(int64_t particle, const Posterior& posterior, double noise) {
  contrast[particle] = posterior.mean[0] * noise;
  for (int i = 0; i < dimensions; ++i) {
    const int64_t place = particle * dimensions + i;
    means[place] = posterior.mean[i + 1] / posterior.scale;
    for (int j = 0; j < dimensions; ++j) {
      covariances[place * dimensions + j] =
          posterior.covariance[i + 1][j + 1] / (posterior.scale * posterior.scale);
    }
  }
}

absl::StatusOr<Embedding> Embed(int64_t rows, int dimensions, int signal, int fitted_shards,
                                int shards,
                                absl::FunctionRef<absl::StatusOr<Measurements>(int)> read_shard) {
  const int m = std::min(signal, kMixtureDimensions);
  const int64_t stride = (rows - 1) / kParticlesForPrior + 1;
  std::vector<Quadratic> likelihoods;
  for (int shard = 0; shard < fitted_shards; ++shard) {
    THAW_ASSIGN_OR_RETURN(const Measurements some, read_shard(shard));
    for (size_t i = 0; i < some.rows.size(); i += stride) {
      if (std::isnan(some.contrast[i])) continue;
      Quadratic& likelihood = likelihoods.emplace_back();
      Measurement(some, i).Likelihood(m, likelihood.precision, likelihood.pull);
    }
  }
  const Mixture prior = Mixture::Fit(likelihoods, m);

  const int64_t d = dimensions;
  Embedding embedding{Missing(rows),     Missing(rows * d),     Missing(rows * d * d),
                      Missing(rows * d), Missing(rows * d * d), prior.size()};
  for (int shard = 0; shard < shards; ++shard) {
    THAW_ASSIGN_OR_RETURN(const Measurements some, read_shard(shard));
#pragma omp parallel for
    for (size_t i = 0; i < some.rows.size(); ++i) {
      if (std::isnan(some.contrast[i])) continue;
      const int64_t row = some.rows[i];
      const Measurement measurement(some, i);
      embedding.contrast[row] = some.contrast[i];
      if (shard < fitted_shards) {
        WriteLikelihood(measurement, d, &embedding.unbiased[row * d],
                        &embedding.precisions[row * d * d]);
      }
      WritePosterior(measurement, prior, m, d, &embedding.coordinates[row * d],
                     &embedding.covariances[row * d * d]);
    }
  }
  double total = 0;
  double placed = 0;
  for (int64_t row = 0; row < rows; ++row) {
    if (std::isnan(embedding.unbiased[row * d])) continue;
    total += embedding.contrast[row];
    ++placed;
  }
  for (double& contrast : embedding.contrast) contrast *= placed / total;
  return embedding;
}

}  // namespace thaw::subspace
