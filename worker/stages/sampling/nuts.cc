#include "worker/stages/sampling/nuts.h"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>
#include <cmath>
#include <limits>
#include <optional>

#include "worker/physics/log_sum.h"

namespace thaw::sampling {
namespace {

using Eigen::MatrixXd;
using Eigen::VectorXd;

constexpr int kMaxDoublings = 10;
constexpr int kMaxHalvings = 8;
// Of one step, in nats. A tighter bound cuts more trajectories short than it improves.
constexpr double kMaxEnergyError = 3;
// The old factor weighs as much as this many draws when it is adapted.
constexpr double kPriorDraws = 2;

// Consecutive states of a trajectory, in the order in which they were integrated.
struct Stretch {
  VectorXd first_momentum, last_momentum, momentum_sum;
  NutsPoint choice;
  double log_weight = 0;
};

// Appends `next`, and tells whether the whole has yet to turn back. The two tests across the joint
// catch the U-turns that a near-Gaussian density hides between the halves.
bool Join(Stretch& stretch, Stretch& next) {
  const auto advances = [](const auto& sum, const VectorXd& first, const VectorXd& last) {
    return sum.dot(first) > 0 && sum.dot(last) > 0;
  };
  const bool across = advances(stretch.momentum_sum + next.first_momentum, stretch.first_momentum,
                               next.first_momentum) &&
                      advances(stretch.last_momentum + next.momentum_sum, stretch.last_momentum,
                               next.last_momentum);
  stretch.momentum_sum += next.momentum_sum;
  stretch.last_momentum.swap(next.last_momentum);
  stretch.log_weight = LogAddExp(stretch.log_weight, next.log_weight);
  return across && advances(stretch.momentum_sum, stretch.first_momentum, stretch.last_momentum);
}

class Trajectory {
 public:
  Trajectory(const LogDensity& density, const MatrixXd& factor, Random& random)
      : density_(density), factor_(factor), random_(random) {}

  NutsTransition Run(double step, NutsPoint& point) {
    VectorXd momentum(point.position.size());
    for (double& component : momentum) component = random_.Normal();
    End ends[2] = {{point, momentum, factor_.transpose() * point.gradient}};
    ends[1] = ends[0];
    start_energy_ = Energy(ends[0]);

    Stretch whole{momentum, momentum, momentum};
    bool heading_forward = true;
    for (int depth = 0; depth < kMaxDoublings; ++depth) {
      const bool forward = random_.Uniform() < 0.5;
      if (forward != heading_forward) whole.first_momentum.swap(whole.last_momentum);
      heading_forward = forward;
      std::optional<Stretch> next = Extend(ends[forward], forward ? step : -step, depth);
      if (!next) break;
      // Favouring the new half carries the draw further from the start.
      if (random_.Uniform() < std::exp(next->log_weight - whole.log_weight)) {
        point = std::move(next->choice);
      }
      if (!Join(whole, *next)) break;
    }
    transition_.acceptance /= steps_;
    return transition_;
  }

 private:
  struct End {
    NutsPoint point;
    VectorXd momentum, force;  // Whitened.
  };

  static double Energy(const End& end) {
    return end.momentum.squaredNorm() / 2 - end.point.log_density;
  }

  // Covers `step` in 2^halvings leapfrog steps, and returns the size of the error in energy.
  double Leapfrog(End& end, double step, int halvings) {
    const double before = Energy(end);
    const double part = step / (1 << halvings);
    for (int i = 0; i < 1 << halvings; ++i) {
      end.momentum += part / 2 * end.force;
      end.point.position.noalias() += part * factor_ * end.momentum;
      end.point.log_density = density_(end.point.position, end.point.gradient);
      end.force.noalias() = factor_.transpose() * end.point.gradient;
      end.momentum += part / 2 * end.force;
      ++transition_.gradients;
    }
    const double error = std::abs(Energy(end) - before);
    return std::isnan(error) ? std::numeric_limits<double>::infinity() : error;
  }

  // The next state, by the fewest halvings that keep the energy. Nothing if there are none, or if
  // the way back would take fewer, as the step could then not be retraced.
  std::optional<Stretch> Step(End& end, double step) {
    trial_ = end;
    double error = Leapfrog(trial_, step, 0);
    transition_.acceptance += std::exp(-error);
    ++steps_;
    int halvings = 0;
    while (error > kMaxEnergyError) {
      if (++halvings > kMaxHalvings) {
        transition_.diverged = true;
        return std::nullopt;
      }
      trial_ = end;
      error = Leapfrog(trial_, step, halvings);
    }
    std::swap(end, trial_);
    while (--halvings >= 0) {
      trial_ = end;
      if (Leapfrog(trial_, -step, halvings) <= kMaxEnergyError) return std::nullopt;
    }
    return Stretch{end.momentum, end.momentum, end.momentum, end.point,
                   start_energy_ - Energy(end)};
  }

  // The 2^depth states beyond `end`, or nothing if they diverge or turn back.
  std::optional<Stretch> Extend(End& end, double step, int depth) {
    if (depth == 0) return Step(end, step);
    std::optional<Stretch> stretch = Extend(end, step, depth - 1);
    if (!stretch) return std::nullopt;
    std::optional<Stretch> next = Extend(end, step, depth - 1);
    if (!next || !Join(*stretch, *next)) return std::nullopt;
    if (random_.Uniform() < std::exp(next->log_weight - stretch->log_weight)) {
      stretch->choice = std::move(next->choice);
    }
    return stretch;
  }

  const LogDensity& density_;
  const MatrixXd& factor_;
  Random& random_;
  End trial_;
  double start_energy_ = 0;
  int steps_ = 0;
  NutsTransition transition_;
};

// Of the columns, up to a factor, drawn toward the identity.
MatrixXd Covariance(MatrixXd columns) {
  columns.colwise() -= VectorXd(columns.rowwise().mean());
  MatrixXd covariance = columns * columns.transpose();
  covariance.diagonal().array() += kPriorDraws;
  return covariance;
}

}  // namespace

NutsTransition NutsStep(const LogDensity& density, const MatrixXd& factor, double step,
                        Random& random, NutsPoint& point) {
  return Trajectory(density, factor, random).Run(step, point);
}

// With C the covariance of the draws and UᵀU that of the gradients, Σ = U⁻¹ (U C Uᵀ)^½ U⁻ᵀ solves
// Σ UᵀU Σ = C.
MatrixXd AdaptFactor(const MatrixXd& factor, std::span<const NutsPoint> draws) {
  MatrixXd positions(factor.rows(), draws.size());
  MatrixXd gradients(factor.rows(), draws.size());
  for (size_t i = 0; i < draws.size(); ++i) {
    positions.col(i) = draws[i].position;
    gradients.col(i) = draws[i].gradient;
  }
  const MatrixXd spread = Covariance(factor.partialPivLu().solve(positions));
  const Eigen::LLT<MatrixXd> root(Covariance(factor.transpose() * gradients));
  const MatrixXd upper = root.matrixU();
  const Eigen::SelfAdjointEigenSolver<MatrixXd> axes(MatrixXd(upper * spread * upper.transpose()));
  const MatrixXd scaled =
      axes.eigenvectors() * axes.eigenvalues().cwiseSqrt().cwiseSqrt().asDiagonal();
  return factor * root.matrixU().solve(scaled);
}

MatrixXd FactorFromPrecision(const MatrixXd& precision) {
  return precision.llt().matrixU().solve(MatrixXd::Identity(precision.rows(), precision.cols()));
}

}  // namespace thaw::sampling
