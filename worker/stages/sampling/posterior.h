#pragma once

// The posterior over the free energies G of the nodes, in kT, under the prior of prior.h.
//
// Coordinates. The sampler sees x = (z_0, z_1 …, log a, log ℓ, log w), with
// c_j = z_j / √(1/v_j + h_j) and h_j the data's information on c_j. Each z_j then has a spread near
// one under any prior, for the coarse terms that the data fix and the fine ones that they leave
// alone, so there is no funnel. The h_j affect only the speed.

#include <Eigen/Core>
#include <span>

#include "worker/stages/sampling/prior.h"
#include "worker/stages/sampling/profile_likelihood.h"

namespace thaw::sampling {

// Fisher's information on G: the sum over particles of the score's outer product.
Eigen::MatrixXd Information(std::span<const double> logs, const Eigen::ArrayXd& populations);

// Thread-safe.
class Posterior {
 public:
  // `logs` is particles × nodes, as Mixture takes it.
  Posterior(std::span<const double> logs, const Prior& prior);

  const ProfileLikelihood& likelihood() const { return likelihood_; }

  // With likelihood(), or with an approximation to it.
  double LogDensity(const ProfileLikelihood& likelihood, const Eigen::VectorXd& x,
                    Eigen::VectorXd& gradient) const;

  // −log of each node's population.
  Eigen::VectorXd Profile(const Eigen::VectorXd& x) const;

  // The prior's a (kT), ℓ and w (kT).
  static Eigen::Array3d PriorScales(const Eigen::VectorXd& x) { return x.tail<3>().array().exp(); }

  // A rough Gaussian approximation, from which to start.
  const Eigen::VectorXd& start() const { return start_; }
  const Eigen::MatrixXd& start_precision() const { return start_precision_; }

 private:
  Eigen::ArrayXd PriorPrecisions(const Eigen::Array3d& scales) const;

  ProfileLikelihood likelihood_;
  int terms_;
  Eigen::VectorXd mean_;
  Eigen::MatrixXd basis_;  // Nodes × terms.
  Eigen::ArrayXd squared_frequencies_;
  Eigen::ArrayXd information_;
  Eigen::VectorXd start_;
  Eigen::MatrixXd start_precision_;
};

}  // namespace thaw::sampling
