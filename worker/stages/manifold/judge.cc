#include "worker/stages/manifold/judge.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/compute/gemm.h"
#include "worker/physics/host_device.h"

namespace thaw::manifold {
namespace {

constexpr int kMostPairs = kMostMaps * (kMostMaps + 1) / 2;
constexpr float kNegligibleNats = 12;
// Junk is fainter than the molecule, or matches it only in part. Half of it also leaves a residual
// that is too large, by some ten deviations.
constexpr double kJunkContrast = 0.3, kJunkContrastVariance = 0.2, kJunkDeviations = 10;
// Where a view is blind at the particle's own place, this share of its usual precision is added.
constexpr double kLeastPrecision = 0.1;

double Normal(double offset, double variance) {
  return std::exp(-offset * offset / (2 * variance)) / std::sqrt(variance);
}

}  // namespace

Judge::Judge(const Model& model)
    : lattice_(model.lattice),
      population_(model.population),
      points_(lattice_.nodes()),
      log_prior_(points_.size()),
      usual_slopes_(lattice_.dimensions, Matrix(lattice_.maps(), lattice_.maps())) {
  const int maps = lattice_.maps(), nodes = lattice_.nodes();
  for (int j = 0; j < maps; ++j) {
    for (int k = j; k < maps; ++k) pairs_.push_back({j, k});
  }
  by_pair_ = by_node_ = std::vector<float>(pairs_.size() * nodes);
  for (int node = 0; node < nodes; ++node) {
    points_[node] = lattice_.At(node);
    log_prior_[node] = std::log(model.prior[node]);
    const Features features = lattice_.FeaturesAt(points_[node]);
    for (size_t p = 0; p < pairs_.size(); ++p) {
      by_pair_[p * nodes + node] = by_node_[node * pairs_.size() + p] =
          features[pairs_[p][0]] * features[pairs_[p][1]];
    }
    for (int axis = 0; axis < lattice_.dimensions; ++axis) {
      const Features slope = lattice_.Slope(points_[node], axis);
      for (int i = 0; i < maps * maps; ++i) {
        usual_slopes_[axis].values[i] += model.prior[node] * slope[i / maps] * slope[i % maps];
      }
    }
  }
}

double Judge::Form(const Features& a, const float* products, const Features& b) const {
  double sum = 0;
  for (int j = 0; j < lattice_.maps(); ++j) {
    sum += a[j] * std::inner_product(b.begin(), b.begin() + lattice_.maps(),
                                     products + j * lattice_.columns(), 0.0);
  }
  return sum;
}

// With the contrast integrated out, a node's likelihood is exp(pull² / 2 precision) / √precision.
void Judge::Weigh(const float* products, const Seed* seed, Posterior& posterior) const {
  const int nodes = points_.size();
  const float prior_precision = 1 / population_.contrast_variance;
  posterior.contrasts.resize(nodes);
  posterior.contrast_variances.resize(nodes);
  posterior.shares = log_prior_;
  float *pulls = posterior.contrasts.data(), *precisions = posterior.contrast_variances.data();
  float* shares = posterior.shares.data();
  const int columns = lattice_.columns();
  std::array<float, kMostPairs> factors;
  std::copy_n(products + columns * columns, columns, factors.begin());
  factors[0] += prior_precision;
  Multiply(1, nodes, lattice_.maps(), factors.data(), by_pair_.data(), pulls);
  for (size_t p = 0; p < pairs_.size(); ++p) {
    const auto [j, k] = pairs_[p];
    factors[p] = products[j * columns + k] * (j == k ? 1 : 2);
  }
  factors[0] += prior_precision;
  Multiply(1, nodes, pairs_.size(), factors.data(), by_pair_.data(), precisions);
  for (int g = 0; g < nodes && seed != nullptr; ++g) {
    shares[g] = 0;
    for (int axis = 0; axis < lattice_.dimensions; ++axis) {
      const float offset = points_[g][axis] - seed->place[axis];
      shares[g] -= offset * offset / (2 * seed->variances[axis]);
    }
  }
#pragma omp simd
  for (int g = 0; g < nodes; ++g) shares[g] += pulls[g] * pulls[g] / (2 * precisions[g]);
  const int mode = posterior.mode = std::max_element(shares, shares + nodes) - shares;
  posterior.power = std::max(1e-9F, precisions[mode] - prior_precision);
  posterior.free_contrast = (pulls[mode] - prior_precision) / posterior.power;
  const float top = shares[mode];
  float total = 0;
  for (int g = 0; g < nodes; ++g) {
    const float below = shares[g] - top;
    total += shares[g] = below > -kNegligibleNats ? std::exp(below) / std::sqrt(precisions[g]) : 0;
  }
  posterior.log_evidence = top + std::log(double{total});
#pragma omp simd
  for (int g = 0; g < nodes; ++g) {
    shares[g] /= total;
    precisions[g] = 1 / precisions[g];
    pulls[g] *= precisions[g];
  }
}

void Judge::Moments(const Posterior& posterior, float* moments) const {
  const std::vector<float>& shares = posterior.shares;
  int begin = 0, end = shares.size();
  while (shares[begin] == 0) ++begin;
  while (shares[end - 1] == 0) --end;
  const int count = end - begin, columns = lattice_.columns();
  std::vector<float> weights(2 * count);
#pragma omp simd
  for (int i = 0; i < count; ++i) {
    const float mean = posterior.contrasts[begin + i];
    weights[i] = shares[begin + i] * mean;
    weights[count + i] =
        shares[begin + i] * (mean * mean + posterior.contrast_variances[begin + i]);
  }
  std::array<std::array<float, kMostPairs>, 2> sums;
  for (int order = 0; order < 2; ++order) {
    Multiply(1, pairs_.size(), count, &weights[order * count], &by_node_[begin * pairs_.size()],
             sums[order].data());
  }
  std::fill_n(moments, lattice_.record_size(), 0.0F);
  std::copy_n(sums[0].begin(), lattice_.maps(), moments + columns * columns);
  for (size_t p = 0; p < pairs_.size(); ++p) {
    const auto [j, k] = pairs_[p];
    moments[j * columns + k] = moments[k * columns + j] = sums[1][p];
  }
}

double Judge::ChanceOfFit(const Posterior& posterior, double misfit) const {
  if (population_.junk_share == 0) return 1;
  // Student's t with four degrees of freedom, and half a Cauchy distribution.
  const double z = (misfit - population_.misfit) / population_.misfit_deviation;
  const double usual = 0.375 * std::pow(1 + z * z / 4, -2.5);
  const double large =
      z > 0 ? 2 / (kPi * kJunkDeviations * (1 + std::pow(z / kJunkDeviations, 2))) : 0;
  const double a = posterior.free_contrast, error = 1 / posterior.power;
  // Nothing is junk for being too strong.
  const double capped = std::min(a, 1.0);
  const double fit = (1 - population_.junk_share) * usual *
                     Normal(capped - 1, population_.contrast_variance + error);
  const double junk = population_.junk_share * (usual + large) / 2 *
                      Normal(capped - kJunkContrast, kJunkContrastVariance + error);
  return fit / (fit + junk + 1e-300);
}

// The unbiased estimate is one Gauss–Newton step in (a, t) from the mode, with a prior on a alone.
Placement Judge::Place(const float* products, const Posterior& posterior) const {
  const int dimensions = lattice_.dimensions, maps = lattice_.maps(), columns = lattice_.columns();
  const Point& mode = points_[posterior.mode];
  const double a = posterior.contrasts[posterior.mode];
  Placement placement{.best = {}, .unbiased = {}, .contrast = static_cast<float>(a)};
  for (size_t g = 0; g < points_.size(); ++g) {
    for (int axis = 0; axis < 2; ++axis)
      placement.best[axis] += posterior.shares[g] * points_[g][axis];
  }
  const Features features = lattice_.FeaturesAt(mode);
  std::array<Features, 2> slopes{};
  for (int axis = 0; axis < dimensions; ++axis) slopes[axis] = lattice_.Slope(mode, axis);
  double information[2][2] = {}, pull[2] = {};
  for (int i = 0; i < dimensions; ++i) {
    const double with_contrast = Form(slopes[i], products, features);
    for (int j = 0; j < maps; ++j) pull[i] += a * slopes[i][j] * products[columns * columns + j];
    pull[i] -= a * a * with_contrast;
    for (int k = 0; k < dimensions; ++k) {
      information[i][k] = a * a *
                          (Form(slopes[i], products, slopes[k]) -
                           with_contrast * Form(slopes[k], products, features) *
                               posterior.contrast_variances[posterior.mode]);
    }
    double usual = 1e-6;
    for (int j = 0; j < maps * maps; ++j) {
      usual += a * a * usual_slopes_[i].values[j] * products[j / maps * columns + j % maps];
    }
    placement.usual_variance += 1 / usual;
    information[i][i] = std::max(information[i][i] * 1.001, kLeastPrecision * usual);
  }
  for (int i = 0; i < 4; ++i) placement.precision[i] = information[i / 2][i % 2];
  subspace::Invert(information, dimensions);
  for (int i = 0; i < dimensions; ++i) {
    placement.unbiased[i] = mode[i] + information[i][0] * pull[0] + information[i][1] * pull[1];
  }
  return placement;
}

}  // namespace thaw::manifold
