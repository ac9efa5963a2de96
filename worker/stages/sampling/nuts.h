#pragma once

// The No-U-Turn sampler (Hoffman and Gelman, 2014) with multinomial selection (Betancourt, 2017).
// It moves in whitened coordinates y, where the position is x = factor · y, so that
// factor · factorᵀ is the inverse mass matrix.
//
// A step that would not keep the energy is split into 2, 4, 8 … parts, as in WALNUTS (Bou-Rabee,
// Carpenter, Kleppe and Liu, 2025). Steps can then suit the bulk of the density, and still cope
// with its steep walls. A trajectory diverges only if 256 parts are too few.

#include <Eigen/Core>
#include <functional>
#include <span>

#include "worker/stages/sampling/random.h"

namespace thaw::sampling {

// Returns log p(x) up to a constant, and sets its gradient. Called from several threads.
using LogDensity = std::function<double(const Eigen::VectorXd& x, Eigen::VectorXd& gradient)>;

struct NutsPoint {
  Eigen::VectorXd position;
  Eigen::VectorXd gradient;  // With respect to the position.
  double log_density = 0;
};

struct NutsTransition {
  double acceptance = 0;  // The mean of exp(−|energy error|) over the steps, before any split.
  int gradients = 0;
  bool diverged = false;
};

// Moves `point` to the chain's next draw.
NutsTransition NutsStep(const LogDensity& density, const Eigen::MatrixXd& factor, double step,
                        Random& random, NutsPoint& point);

// The factor under which these draws and their gradients have the same covariance. That is exact
// for a Gaussian once there are more draws than dimensions; directions that the draws do not
// explore keep the scale that `factor` gives them.
Eigen::MatrixXd AdaptFactor(const Eigen::MatrixXd& factor, std::span<const NutsPoint> draws);

// The factor for a Gaussian of this precision, which must be positive definite.
Eigen::MatrixXd FactorFromPrecision(const Eigen::MatrixXd& precision);

}  // namespace thaw::sampling
