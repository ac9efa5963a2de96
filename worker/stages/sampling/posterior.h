#pragma once

// The posterior over profiles G(s), in kT, at M evenly spaced nodes from s = 0 to 1.
//
// Prior. G is the sum of a smooth curve and a random walk. Both are Gaussian, with independent
// terms
//
//   G(s) = c_0 (s − ½) + Σ_{j=1}^{M−2} c_j √2 sin(π j s) / ω_j,    ω_j = 2 (M−1) sin(π j / 2(M−1))
//   c_j ~ Normal(0, v_j),    v_j = a² ((1 + Ω² ℓ²) / (1 + ω_j² ℓ²))² + w²
//
// The curve's slope stays correlated over a length ℓ of the path, and has the amplitude a at the
// frequency Ω of a typical well. The walk takes steps of w √(node spacing); it stands for detail
// that the images cannot resolve, without which the intervals miss sharp profiles. None of a, ℓ and
// w refers to the nodes, so more nodes only add finer terms. All three are inferred.
//
// Coordinates. The sampler sees x = (z_0 … z_{M−2}, log a, log ℓ, log w), with
// c_j = z_j / √(1/v_j + h_j) and h_j the data's information on c_j. Each z_j then has a spread near
// one under any prior, for the coarse terms that the data fix and the fine ones that they leave
// alone, so there is no funnel. The h_j affect only the speed.

#include <Eigen/Core>
#include <span>

#include "worker/stages/sampling/profile_likelihood.h"

namespace thaw::sampling {

// Thread-safe.
class Posterior {
 public:
  // `logs` is particles × nodes, as Mixture takes it.
  Posterior(std::span<const double> logs, int nodes);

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
  Eigen::MatrixXd basis_;  // Nodes × terms.
  Eigen::ArrayXd squared_frequencies_;
  Eigen::ArrayXd information_;
  Eigen::VectorXd start_;
  Eigen::MatrixXd start_precision_;
};

}  // namespace thaw::sampling
