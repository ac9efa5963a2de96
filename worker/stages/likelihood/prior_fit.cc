#include "worker/stages/likelihood/prior_fit.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>

#include "worker/compute/parallel.h"

namespace thaw::likelihood {
namespace {

// A component's deviation over its mean. The least keeps a few particles from fixing the contrast;
// the most keeps all but 0.6% of it positive.
constexpr double kNarrowestComponent = 0.15;
constexpr double kWidestComponent = 0.4;
constexpr double kLightestComponent = 0.02;
// An image with less than this share of the median contrast is better counted as empty.
constexpr double kFaintestComponent = 0.2;
constexpr int kContrastPoints = 160;
constexpr int kMixtureIterations = 150;

using Grid = Eigen::Array<double, kContrastPoints, 1>;

// Contrasts in equal ratios, around all that the mixture allows.
Grid ContrastGrid(std::span<const ContrastComponent> mixture) {
  const auto [low, high] = std::minmax_element(
      mixture.begin(), mixture.end(), [](const auto& a, const auto& b) { return a.mean < b.mean; });
  return Grid::LinSpaced(std::log(low->mean / 4), std::log(high->mean * 5)).exp();
}

// A component's mass at each point of the grid, up to the grid's constant step in log contrast.
Grid Mass(const ContrastComponent& component, const Grid& contrast) {
  return component.weight / component.sigma * contrast *
         (-0.5 * ((contrast - component.mean) / component.sigma).square()).max(-300).exp();
}

Grid Mass(std::span<const ContrastComponent> mixture, const Grid& contrast) {
  Grid mass = Grid::Zero();
  for (const ContrastComponent& component : mixture) mass += Mass(component, contrast);
  return mass;
}

Grid Posterior(const Hypothesis& hypothesis, const Grid& contrast, const Grid& log_prior) {
  const Grid logs =
      log_prior + contrast * (hypothesis.correlation - contrast * hypothesis.norm / 2);
  const Grid posterior = (logs - logs.maxCoeff()).max(-600).exp();
  return posterior / posterior.sum();
}

}  // namespace

std::vector<ContrastComponent> FitContrast(std::span<const ParticleDraws> particles,
                                           std::span<const ContrastComponent> present) {
  const Grid contrast = ContrastGrid(present);
  const Grid prior = Mass(present, contrast);
  const Grid log_prior = prior.log();
  Eigen::MatrixXd likelihood(kContrastPoints, particles.size());
  ParallelFor(particles.size(), [&](int index) {
    Grid sum = Grid::Zero();
    for (const Hypothesis& draw : particles[index]) sum += Posterior(draw, contrast, log_prior);
    likelihood.col(index) = sum / prior;
    return absl::OkStatus();
  }).IgnoreError();

  // Expectation–maximisation, from components that share out the present posterior.
  const auto posterior_under = [&](const Grid& mass) -> Grid {
    const Eigen::VectorXd evidence = likelihood.transpose() * mass.matrix();
    return (likelihood * evidence.cwiseInverse()).array() * mass / particles.size();
  };
  std::vector<ContrastComponent> mixture;
  const Grid start = posterior_under(prior);
  double below = 0;
  for (int point = 0; mixture.size() < kContrastComponents; ++point) {
    below += start[point];
    while (mixture.size() < kContrastComponents &&
           below >= (mixture.size() + 0.5) / kContrastComponents) {
      mixture.push_back({1.0 / kContrastComponents, contrast[point], 0.3 * contrast[point]});
    }
  }
  const double faintest = kFaintestComponent * mixture[kContrastComponents / 2].mean;
  for (int iteration = 0; iteration < kMixtureIterations; ++iteration) {
    const Grid mass = Mass(mixture, contrast);
    const Grid gain = posterior_under(mass) / mass;
    double total = 0;
    for (ContrastComponent& component : mixture) {
      const Grid share = Mass(component, contrast) * gain;
      const double mean = std::max((share * contrast).sum() / share.sum(), faintest);
      const double sigma = std::sqrt((share * (contrast - mean).square()).sum() / share.sum());
      component = {std::max(share.sum(), kLightestComponent), mean,
                   std::clamp(sigma, kNarrowestComponent * mean, kWidestComponent * mean)};
      total += component.weight;
    }
    for (ContrastComponent& component : mixture) component.weight /= total;
  }
  return mixture;
}

double MeanContrast(const Hypothesis& hypothesis, std::span<const ContrastComponent> mixture) {
  const Grid contrast = ContrastGrid(mixture);
  return (Posterior(hypothesis, contrast, Mass(mixture, contrast).log()) * contrast).sum();
}

double ContrastQuantile(std::span<const ContrastComponent> mixture, double share) {
  const Grid contrast = ContrastGrid(mixture);
  const Grid mass = Mass(mixture, contrast);
  double left = share * mass.sum();
  int point = 0;
  while (point + 1 < kContrastPoints && (left -= mass[point]) > 0) ++point;
  return contrast[point];
}

ShiftPrior FitShifts(std::span<const ParticleDraws> particles, const ShiftPrior& present,
                     double smallest_scale_angstrom) {
  Eigen::ArrayXXf distance2(particles.front().size(), particles.size());
  // Draws from the first level follow its wider prior, so they count for no prior over another.
  Eigen::ArrayXXf counts(distance2.rows(), distance2.cols());
  for (Eigen::Index index = 0; index < distance2.cols(); ++index) {
    for (Eigen::Index draw = 0; draw < distance2.rows(); ++draw) {
      const Pose& pose = particles[index][draw].pose;
      counts(draw, index) = particles[index][draw].band_per_angstrom > 0;
      distance2(draw, index) =
          std::norm(std::complex(pose.origin_x_angstrom, pose.origin_y_angstrom));
    }
  }
  const auto log_density = [&](const ShiftPrior& prior) -> Eigen::ArrayXXf {
    return prior.LogPeak() - prior.Exponent() * (1 + distance2 * prior.Curvature()).log();
  };
  const Eigen::ArrayXXf log_present = log_density(present);

  ShiftPrior best = present;
  double best_score = -HUGE_VAL;
  for (const double degrees : {100, 20, 8, 4}) {
    for (int step = -24; step <= 12; ++step) {
      const ShiftPrior prior{
          std::max(present.scale_angstrom * std::pow(1.06, step), smallest_scale_angstrom),
          degrees};
      // Heavier tails widen the search, so the data must prefer them by a nat.
      const double score =
          ((log_density(prior) - log_present) * counts).max(-60).exp().colwise().sum().log().sum() -
          (degrees < 100 ? 1 : 0);
      if (score > best_score) best_score = score, best = prior;
    }
  }
  return best;
}

}  // namespace thaw::likelihood
