#include "worker/stages/sampling/posterior.h"

#include <cmath>

#include "worker/stages/sampling/nuts.h"

namespace thaw::sampling {
namespace {

using Eigen::Array3d;
using Eigen::ArrayXd;
using Eigen::MatrixXd;
using Eigen::VectorXd;

// Positions in PriorScales.
enum Scale { kAmplitude, kLength, kWalk };

// Chosen for coverage and error on simulated profiles of many kinds: tests/bench/profile_study.py.
// The amplitudes' light tails keep weak data from being explained by a few spikes, and the walk's
// density vanishes at zero because the data can bound it only from above.
constexpr double kReferenceFrequency = 15;  // Ω, in radians per path.
constexpr double kAmplitudeHalfNormalKt = 2.5;
constexpr double kWalkRayleighKt = 2;
constexpr double kLengthMedian = 0.1;  // Log-normal, with a deviation of one.

// Enough for a starting point and for the scale of the information.
constexpr int kStartIterations = 20;
constexpr int64_t kInformationRows = 4096;
constexpr double kStartScalePrecision = 6;

double Square(double value) { return value * value; }

auto Span(auto& vector) { return std::span(vector.data(), vector.size()); }

// The log density of the scales' logarithms. Adds its gradient.
double LogHyperprior(const Array3d& scales, Array3d& gradient) {
  const double amplitude = scales[kAmplitude] / kAmplitudeHalfNormalKt;
  const double length = std::log(scales[kLength] / kLengthMedian);
  const double walk = scales[kWalk] / kWalkRayleighKt;
  gradient += Array3d(1 - amplitude * amplitude, -length, 2 - walk * walk);
  return std::log(amplitude * walk * walk) -
         (amplitude * amplitude + length * length + walk * walk) / 2;
}

// By expectation-maximisation, stopped early so that they stay smooth. No node is left empty.
ArrayXd RoughPopulations(const Mixture& mixture, const ArrayXd& prior_mean) {
  ArrayXd populations = (prior_mean.minCoeff() - prior_mean).exp().max(1e-12);
  populations /= populations.sum();
  const ArrayXd spare_particles = 0.1 * std::min(mixture.components(), 20) * populations;
  for (int iteration = 0; iteration < kStartIterations; ++iteration) {
    const Eigen::ArrayXf weights = populations.cast<float>();
    mixture.Evaluate(Span(weights), Span(populations));
    populations = (populations + spare_particles) / (populations + spare_particles).sum();
  }
  return populations;
}

}  // namespace

MatrixXd Information(std::span<const double> logs, const ArrayXd& populations) {
  const int64_t nodes = populations.size();
  const int64_t particles = logs.size() / nodes;
  const int64_t rows = std::min(particles, kInformationRows);
  MatrixXd scores(nodes, rows);
  for (int64_t i = 0; i < rows; ++i) {
    const Eigen::Map<const ArrayXd> row(&logs[i * particles / rows * nodes], nodes);
    const ArrayXd joint = (row - row.maxCoeff()).max(std::log(Mixture::kFloor)).exp() * populations;
    scores.col(i) = joint / joint.sum() - populations;
  }
  return static_cast<double>(particles) / rows * scores * scores.transpose();
}

Posterior::Posterior(std::span<const double> logs, const Prior& given)
    : likelihood_(logs, given.nodes()),
      terms_(given.terms()),
      mean_(Eigen::Map<const VectorXd>(given.mean_kt.data(), given.nodes())),
      basis_(Eigen::Map<const MatrixXd>(given.basis.data(), given.nodes(), terms_)),
      squared_frequencies_(Eigen::Map<const ArrayXd>(given.frequencies.data(), terms_).square()) {
  const ArrayXd populations = RoughPopulations(likelihood_.mixture(), mean_);
  const MatrixXd seen = basis_.transpose() * Information(logs, populations);
  const MatrixXd information = seen * basis_;
  information_ = information.diagonal();

  start_.resize(terms_ + 3);
  const Array3d typical(kAmplitudeHalfNormalKt / 2, kLengthMedian, kWalkRayleighKt);
  start_.tail<3>() = typical.log();
  const ArrayXd prior = PriorPrecisions(typical);
  const VectorXd spreads = (prior + information_).rsqrt();
  MatrixXd precision = information;
  precision.diagonal() += prior.matrix();
  const MatrixXd factor = FactorFromPrecision(precision);
  const VectorXd pull = seen * (-populations.log().matrix() - mean_);
  const VectorXd coefficients = factor * (factor.transpose() * pull);
  start_.head(terms_) = coefficients.cwiseQuotient(spreads);
  start_precision_ = kStartScalePrecision * MatrixXd::Identity(terms_ + 3, terms_ + 3);
  start_precision_.topLeftCorner(terms_, terms_) =
      spreads.asDiagonal() * precision * spreads.asDiagonal();
}

ArrayXd Posterior::PriorPrecisions(const Array3d& scales) const {
  const double length = scales[kLength];
  const double reference = scales[kAmplitude] * (1 + Square(kReferenceFrequency * length));
  const auto smooth = reference / (1 + Square(length) * squared_frequencies_);
  return 1 / (smooth.square() + Square(scales[kWalk]));
}

VectorXd Posterior::Profile(const VectorXd& x) const {
  const ArrayXd spreads = (PriorPrecisions(PriorScales(x)) + information_).rsqrt();
  ArrayXd profile = mean_ + basis_ * (spreads * x.head(terms_).array()).matrix();
  profile -= profile.minCoeff();
  return profile + std::log((-profile).exp().sum());
}

double Posterior::LogDensity(const ProfileLikelihood& likelihood, const VectorXd& x,
                             VectorXd& gradient) const {
  const auto z = x.head(terms_).array();
  const Array3d scales = PriorScales(x);
  const ArrayXd prior = PriorPrecisions(scales);
  const ArrayXd spreads = (prior + information_).rsqrt();
  const ArrayXd z_precision = prior * spreads.square();

  const VectorXd profile = mean_ + basis_ * (spreads * z).matrix();
  VectorXd by_profile(profile.size());
  const double log_likelihood = likelihood(Span(profile), Span(by_profile));
  const double log_prior = (z_precision.log() - z_precision * z.square()).sum() / 2;

  // by_NAME is the derivative with respect to NAME. A term's deviation is √v_j.
  const ArrayXd by_z = spreads * (basis_.transpose() * by_profile).array();
  const ArrayXd by_log_deviation =
      z_precision * z * by_z - (1 - z_precision) * (1 - z_precision * z.square());
  const ArrayXd by_log_smooth = by_log_deviation * (1 - prior * Square(scales[kWalk]));
  const double length_squared = Square(scales[kLength]);
  const auto log_smooth_by_log_length = 2 / (1 + length_squared * squared_frequencies_) -
                                        2 / (1 + length_squared * Square(kReferenceFrequency));
  Array3d by_log_scales(by_log_smooth.sum(), (by_log_smooth * log_smooth_by_log_length).sum(),
                        by_log_deviation.sum() - by_log_smooth.sum());
  const double log_hyperprior = LogHyperprior(scales, by_log_scales);

  gradient.resize(x.size());
  gradient.head(terms_) = by_z - z_precision * z;
  gradient.tail<3>() = by_log_scales;
  return log_likelihood + log_prior + log_hyperprior;
}

}  // namespace thaw::sampling
