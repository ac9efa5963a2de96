#include "worker/stages/subspace/mixture.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "worker/stages/subspace/algebra.h"

namespace thaw::subspace {
namespace {

constexpr int kStepsPerSize = 40;
constexpr int kLikelihoodsPerBlock = 512;  // Sums go by block, whatever the number of threads.

// Weighted sums of Gaussians' first and second moments.
struct GaussianSum {
  void Add(double share, const Gaussian& term, int d) {
    weight += share;
    for (int i = 0; i < d; ++i) {
      sums.mean[i] += share * term.mean[i];
      for (int j = 0; j < d; ++j) {
        sums.covariance[i][j] += share * (term.covariance[i][j] + term.mean[i] * term.mean[j]);
      }
    }
  }

  Gaussian Overall(int d) const {
    Gaussian result;
    for (int i = 0; i < d; ++i) result.mean[i] = sums.mean[i] / weight;
    for (int i = 0; i < d; ++i) {
      for (int j = 0; j < d; ++j) {
        result.covariance[i][j] = sums.covariance[i][j] / weight - result.mean[i] * result.mean[j];
      }
    }
    return result;
  }

  double weight = 0;
  Gaussian sums;
};

}  // namespace

// A particle's posterior within each part, and the parts' probabilities.
struct Mixture::Posteriors {
  void Compute(const Mixture& mixture, const Quadratic& likelihood) {
    const int d = mixture.dimensions_;
    double largest = -HUGE_VAL;
    for (int p = 0; p < mixture.size(); ++p) {
      const Part& part = mixture.parts_[p];
      Gaussian& posterior = within[p];
      for (int i = 0; i < d; ++i) {
        for (int j = 0; j < d; ++j) {
          posterior.covariance[i][j] = likelihood.precision[i][j] + part.form.precision[i][j];
        }
      }
      shares[p] = 1 / std::sqrt(Invert(posterior.covariance, d));
      exponents[p] = part.log_factor;
      for (int i = 0; i < d; ++i) {
        posterior.mean[i] = 0;
        for (int j = 0; j < d; ++j) {
          posterior.mean[i] +=
              posterior.covariance[i][j] * (likelihood.pull[j] + part.form.pull[j]);
        }
        exponents[p] += posterior.mean[i] * (likelihood.pull[i] + part.form.pull[i]) / 2;
      }
      largest = std::max(largest, exponents[p]);
    }
    double total = 0;
    for (int p = 0; p < mixture.size(); ++p) total += shares[p] *= std::exp(exponents[p] - largest);
    for (int p = 0; p < mixture.size(); ++p) shares[p] /= total;
    log_likelihood = largest + std::log(total);
  }

  std::array<Gaussian, kMostParts> within;
  std::array<double, kMostParts> shares{}, exponents{};
  double log_likelihood = 0;
};

void Mixture::Prepare() {
  for (Part& part : parts_) {
    part.form = {};
    for (int i = 0; i < dimensions_; ++i) {
      std::copy_n(part.shape.covariance[i], dimensions_, part.form.precision[i]);
      part.form.precision[i][i] += 1e-6;
    }
    part.log_factor =
        std::log(part.weight) - std::log(Invert(part.form.precision, dimensions_)) / 2;
    for (int i = 0; i < dimensions_; ++i) {
      for (int j = 0; j < dimensions_; ++j) {
        part.form.pull[i] += part.form.precision[i][j] * part.shape.mean[j];
      }
      part.log_factor -= part.form.pull[i] * part.shape.mean[i] / 2;
    }
  }
}

// Each part in two, along its widest coordinate, keeping its mean and covariance.
void Mixture::Split() {
  constexpr double kOffset = 0.8;  // In standard deviations.
  std::vector<Part> halves;
  for (const Part& part : parts_) {
    const auto& covariance = part.shape.covariance;
    int widest = 0;
    for (int i = 1; i < dimensions_; ++i) {
      if (covariance[i][i] > 1.05 * covariance[widest][widest]) widest = i;
    }
    const double scale = kOffset / std::sqrt(covariance[widest][widest]);
    for (const double step : {-scale, scale}) {
      Part& half = halves.emplace_back(part.weight / 2, part.shape);
      for (int i = 0; i < dimensions_; ++i) {
        half.shape.mean[i] += step * covariance[i][widest];
        for (int j = 0; j < dimensions_; ++j) {
          half.shape.covariance[i][j] -=
              step * step * covariance[i][widest] * covariance[j][widest];
        }
      }
    }
  }
  parts_ = std::move(halves);
  Prepare();
}

double Mixture::Improve(std::span<const Quadratic> likelihoods) {
  const int count = likelihoods.size();
  const int blocks = (count + kLikelihoodsPerBlock - 1) / kLikelihoodsPerBlock;
  std::vector<std::array<GaussianSum, kMostParts>> sums(blocks);
  std::vector<double> logs(blocks);
#pragma omp parallel for schedule(dynamic)
  for (int block = 0; block < blocks; ++block) {
    Posteriors posteriors;
    const int end = std::min(count, (block + 1) * kLikelihoodsPerBlock);
    for (int i = block * kLikelihoodsPerBlock; i < end; ++i) {
      posteriors.Compute(*this, likelihoods[i]);
      logs[block] += posteriors.log_likelihood;
      for (int p = 0; p < size(); ++p) {
        sums[block][p].Add(posteriors.shares[p], posteriors.within[p], dimensions_);
      }
    }
  }
  for (int p = 0; p < size(); ++p) {
    GaussianSum total;
    total.Add(1, parts_[p].shape, dimensions_);  // One imagined particle keeps a part alive.
    for (const auto& block : sums) {
      if (block[p].weight > 1e-9)
        total.Add(block[p].weight, block[p].Overall(dimensions_), dimensions_);
    }
    parts_[p] = {total.weight / (count + size()), total.Overall(dimensions_)};
  }
  Prepare();
  double log_likelihood = 0;
  for (const double term : logs) log_likelihood += term;
  return log_likelihood;
}

Mixture Mixture::Fit(std::span<const Quadratic> likelihoods, int dimensions) {
  Mixture mixture;
  mixture.dimensions_ = dimensions;
  Gaussian& unit = mixture.parts_.emplace_back().shape;
  for (int i = 0; i < dimensions; ++i) unit.covariance[i][i] = 1;
  mixture.Prepare();
  if (dimensions == 0) return mixture;

  const double penalty = (dimensions + 1) * (dimensions + 2) / 4.0 * std::log(likelihoods.size());
  Mixture best = mixture;
  double best_score = -HUGE_VAL;
  // Two doublings without gain end it: the first split may cut across the structure.
  while (true) {
    double score = 0;
    for (int step = 0; step < kStepsPerSize; ++step) score = mixture.Improve(likelihoods);
    score -= penalty * mixture.size();
    if (score > best_score) {
      best = mixture;
      best_score = score;
    }
    if (mixture.size() >= std::min(4 * best.size(), kMostParts)) return best;
    mixture.Split();
  }
}

Gaussian Mixture::Posterior(const Quadratic& likelihood) const {
  Posteriors posteriors;
  posteriors.Compute(*this, likelihood);
  GaussianSum sum;
  for (int p = 0; p < size(); ++p) sum.Add(posteriors.shares[p], posteriors.within[p], dimensions_);
  return sum.Overall(dimensions_);
}

}  // namespace thaw::subspace
