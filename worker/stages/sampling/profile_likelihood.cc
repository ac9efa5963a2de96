#include "worker/stages/sampling/profile_likelihood.h"

#include <Eigen/Core>
#include <cmath>

namespace thaw::sampling {
namespace {

using Eigen::Map;
using Eigen::MatrixXd;
using Eigen::MatrixXf;
using Eigen::VectorXd;
using Eigen::VectorXf;

// The largest |x| for which a particle joins the quadratic form.
constexpr float kMaxRelativeChange = 0.3;
// A few draws miss the rare times that an empty node fills, so allow for this many more particles.
constexpr float kUnseenParticles = 3;
constexpr int64_t kBatchParticles = 256;

}  // namespace

ProfileLikelihood ProfileLikelihood::Near(std::span<const double> populations,
                                          std::span<const double> logs, int nodes) {
  const int64_t particles = logs.size() / nodes;
  const Map<const MatrixXd> draws(populations.data(), nodes, populations.size() / nodes);
  const VectorXd reference = draws.rowwise().mean().cwiseMax(Mixture::kFloor);
  const VectorXf weights = reference.cast<float>();
  const MatrixXf departures = (draws.colwise() - reference).transpose().cast<float>();

  std::vector<double> exact_logs;
  VectorXd slope = VectorXd::Zero(nodes);
  MatrixXd curvature = MatrixXd::Zero(nodes, nodes);
  for (int64_t first = 0; first < particles; first += kBatchParticles) {
    const Map<const MatrixXd> batch(&logs[first * nodes], nodes,
                                    std::min(kBatchParticles, particles - first));
    MatrixXf ratios(nodes, batch.cols());
    for (int i = 0; i < batch.cols(); ++i) {
      ratios.col(i) = (batch.col(i).array() - batch.col(i).maxCoeff()).cast<float>();
      ratios.col(i) = ratios.col(i).array().max(std::log(Mixture::kFloor)).exp();
      ratios.col(i) /= ratios.col(i).dot(weights);
    }
    const MatrixXf changes = departures * ratios;
    for (int i = 0; i < batch.cols(); ++i) {
      const float unseen = kUnseenParticles * ratios.col(i).maxCoeff() / particles;
      if (changes.col(i).cwiseAbs().maxCoeff() + unseen < kMaxRelativeChange) continue;
      exact_logs.insert(exact_logs.end(), batch.col(i).begin(), batch.col(i).end());
      ratios.col(i).setOnes();
    }
    // The populations' changes sum to zero, so subtracting one alters nothing but the rounding.
    ratios.array() -= 1;
    slope += ratios.rowwise().sum().cast<double>();
    curvature += MatrixXf(ratios * ratios.transpose()).cast<double>();
  }

  ProfileLikelihood near(exact_logs, nodes);
  near.reference_.assign(reference.begin(), reference.end());
  near.slope_.assign(slope.begin(), slope.end());
  near.curvature_.assign(curvature.data(), curvature.data() + curvature.size());
  return near;
}

double ProfileLikelihood::operator()(std::span<const double> profile,
                                     std::span<double> gradient) const {
  const int nodes = profile.size();
  const Map<const Eigen::ArrayXd> energies(profile.data(), nodes);
  const VectorXf weights =
      (energies.minCoeff() - energies).max(std::log(Mixture::kFloor)).exp().cast<float>();
  // From the weights as rounded, or their rounding would count once for each particle.
  VectorXd populations = weights.cast<double>();
  const double total = populations.sum();
  populations /= total;

  // The gradient first holds the derivatives with respect to log p.
  Map<VectorXd> derivatives(gradient.data(), gradient.size());
  double value = mixture_.Evaluate({weights.data(), profile.size()}, gradient) -
                 mixture_.observations() * std::log(total);
  if (!reference_.empty()) {
    const Map<const VectorXd> slope(slope_.data(), nodes);
    const VectorXd change = populations - Map<const VectorXd>(reference_.data(), nodes);
    const VectorXd bend = Map<const MatrixXd>(curvature_.data(), nodes, nodes) * change;
    value += change.dot(slope - bend / 2);
    if (!gradient.empty()) derivatives += populations.cwiseProduct(slope - bend);
  }
  if (!gradient.empty()) derivatives = derivatives.sum() * populations - derivatives;
  return value;
}

}  // namespace thaw::sampling
