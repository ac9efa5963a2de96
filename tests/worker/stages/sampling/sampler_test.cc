#include "worker/stages/sampling/sampler.h"

#include <gtest/gtest.h>
#include <omp.h>

#include <numbers>

#include "absl/strings/match.h"
#include "hwy/targets.h"
#include "tests/worker/stages/sampling/simulated_matrix.h"
#include "worker/stages/sampling/landscape.h"
#include "worker/stages/sampling/nuts.h"
#include "worker/stages/sampling/posterior.h"

namespace thaw::sampling {
namespace {

using Eigen::VectorXd;

bool Continue(double /*share*/) { return true; }

Sample Nuts(const std::vector<double>& logs, int nodes, int min_ess = 1000) {
  return SampleByNuts(logs, PathPrior(nodes), {4, min_ess, 50000, 1}, Continue).value();
}

void ExpectDirectSum(int rows, int columns, double sharpness) {
  std::mt19937_64 random(rows);
  std::uniform_real_distribution<double> uniform;
  std::vector<float> weights(columns);
  for (float& weight : weights) weight = std::exp(-20 * uniform(random));
  weights[0] = Mixture::kFloor;
  std::vector<double> logs;
  std::vector<double> expected_counts(columns);
  double expected = 0;
  for (int i = 0; i < rows; ++i) {
    const int best = columns * uniform(random);
    std::vector<double> joint(columns);
    for (int m = 0; m < columns; ++m) {
      const double log = -sharpness * uniform(random) * std::abs(m - best);
      logs.push_back(log < -40 ? -INFINITY : log - 3e4);
      joint[m] = log < -40 ? 0 : weights[m] * std::exp(log);
    }
    const double sum = std::reduce(joint.begin(), joint.end());
    expected += std::log(sum);
    for (int m = 0; m < columns; ++m) expected_counts[m] += joint[m] / sum;
  }
  const Mixture mixture(logs, columns);
  std::vector<double> counts(columns);
  const double actual = mixture.Evaluate(weights, counts);
  EXPECT_NEAR(actual, expected, 1e-6 * std::sqrt(rows) + 3e-8 * rows);
  EXPECT_EQ(mixture.Evaluate(weights, {}), actual);
  for (int m = 0; m < columns; ++m) {
    EXPECT_NEAR(counts[m], expected_counts[m], 1e-4 * expected_counts[m]);
  }
}

TEST(MixtureTest, AgreesWithTheDirectSumOnEveryInstructionSet) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    ExpectDirectSum(1, 2, 1);
    ExpectDirectSum(63, 3, 1000);
    ExpectDirectSum(128, 20, 1);
    ExpectDirectSum(333, 101, 300);
    ExpectDirectSum(17001, 7, 5);
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(PosteriorTest, GradientAgreesWithFiniteDifferences) {
  for (const int nodes : {2, 3, 12}) {
    const Posterior posterior(SimulatedLogs(PopulationsOf(nodes, TwoWells), 100, 1),
                              PathPrior(nodes));
    const VectorXd x = posterior.start() + VectorXd::LinSpaced(nodes + 2, -0.7, 0.5);
    VectorXd gradient;
    VectorXd unused;
    const auto density =
        std::bind_front(&Posterior::LogDensity, &posterior, posterior.likelihood());
    density(x, gradient);
    for (int i = 0; i < x.size(); ++i) {
      const VectorXd step = 0.004 * VectorXd::Unit(x.size(), i);
      const double change = density(x + step, unused) - density(x - step, unused);
      EXPECT_NEAR(gradient[i], change / 0.008, 2e-3) << nodes << " nodes, coordinate " << i;
    }
  }
}

// The logarithm of an exponential variable has a steep wall on one side. The steps are far too long
// for it, so that many are split.
TEST(NutsTest, SplitStepsKeepTheDistribution) {
  const LogDensity density = [](const VectorXd& x, VectorXd& gradient) {
    gradient = 1 - x.array().exp();
    return (x.array() - x.array().exp()).sum();
  };
  Random random(1, 0);
  NutsPoint point{VectorXd::Zero(2)};
  point.log_density = density(point.position, point.gradient);
  constexpr int kDraws = 100000;
  double mean = 0;
  double in_wall = 0;
  for (int i = 0; i < kDraws; ++i) {
    ASSERT_FALSE(NutsStep(density, Eigen::MatrixXd::Identity(2, 2), 1.6, random, point).diverged);
    mean += point.position.mean() / kDraws;
    in_wall += (point.position.array() > 1).count() / 2.0 / kDraws;
  }
  EXPECT_NEAR(mean, -std::numbers::egamma, 0.02);
  EXPECT_NEAR(in_wall, std::exp(-std::numbers::e), 0.003);
}

TEST(NutsTest, CliffIsReportedAsADivergence) {
  const LogDensity density = [](const VectorXd& x, VectorXd& gradient) {
    gradient = VectorXd::Zero(1);
    return std::abs(x[0]) < 1 ? 0 : -1e4;
  };
  Random random(1, 0);
  NutsPoint point{VectorXd::Zero(1), VectorXd::Zero(1)};
  EXPECT_TRUE(NutsStep(density, Eigen::MatrixXd::Identity(1, 1), 1, random, point).diverged);
  EXPECT_LT(std::abs(point.position[0]), 1);
}

// The judge draws from the prior as the manual states it, and weighs each draw by its likelihood.
TEST(SamplerTest, ThreeNodesAgreeWithImportanceSampling) {
  std::mt19937_64 random(1);
  std::normal_distribution<double> distribution;
  const auto normal = [&] { return distribution(random); };
  Eigen::Array3d expected = Eigen::Array3d::Zero();
  for (int i = 0; i < 400000; ++i) {
    const double amplitude = 2.5 * normal();
    const double length = 0.1 * std::exp(normal());
    const double walk = 2 * std::hypot(normal(), normal());
    const auto term = [&](double frequency) {
      const double shape = (1 + std::pow(15 * length, 2)) / (1 + std::pow(frequency * length, 2));
      return normal() * std::hypot(amplitude * shape, walk);
    };
    const double tilt = term(0);
    const Eigen::Array3d g(-tilt / 2, term(std::sqrt(8)) / 2, tilt / 2);
    const Eigen::Array3d p = (g.minCoeff() - g).exp() / (g.minCoeff() - g).exp().sum();
    expected += std::pow(p[0], 3) * p[2] * p;
  }
  const Landscape landscape = DescribeLandscape(Nuts(CertainLogs({3, 0, 1}), 3, 10000).profiles, 4);
  for (int m = 0; m < 3; ++m) {
    EXPECT_NEAR(landscape.nodes[m].population.mean, expected[m] / expected.sum(), 0.007);
  }
}

// The count is nearly beta-distributed; the prior adds a fraction of a particle. Draws from the
// quadratic approximation alone would fall a whole particle short.
TEST(SamplerTest, TwoNodesGiveTheBinomialPosterior) {
  const Sample sample = Nuts(CertainLogs({1700, 300}), 2, 20000);
  const Estimate share = DescribeLandscape(sample.profiles, 2000).nodes[1].population;
  EXPECT_LT(sample.moves_kept, 1);
  EXPECT_NEAR(2000 * share.mean, 300.1, 0.4);
  EXPECT_NEAR(2000 * (share.q95 - share.q05), 2 * 1.645 * std::sqrt(300 * 0.85), 1.5);
}

TEST(SamplerTest, ApproximationIsCloseOverThePosterior) {
  const std::vector<double> logs = SimulatedLogs(PopulationsOf(20, TwoWells), 5000, 1);
  const Draws draws = Nuts(logs, 20, 100).profiles;
  std::vector<double> populations;
  for (int i = 0; i < 40; ++i) {
    const auto density = [&](double s) { return std::exp(-draws[i][std::lround(19 * s)]); };
    std::ranges::copy(PopulationsOf(20, density), std::back_inserter(populations));
  }
  const ProfileLikelihood exact(logs, 20);
  const ProfileLikelihood near = ProfileLikelihood::Near(populations, logs, 20);
  EXPECT_LT(near.mixture().observations(), 1000);

  Eigen::ArrayXd errors(100);
  VectorXd exact_gradient(20);
  VectorXd gradient(20);
  for (int i = 0; i < errors.size(); ++i) {
    const std::span<const double> profile = draws[draws.total() - 1 - i];
    errors[i] = near(profile, {gradient.data(), 20}) - exact(profile, {exact_gradient.data(), 20});
    EXPECT_LT((gradient - exact_gradient).norm(), 0.5 * exact_gradient.norm() + 1);
  }
  EXPECT_LT(std::sqrt((errors - errors.mean()).square().mean()), 0.4);
}

TEST(SamplerTest, ConvergesWithEmptyStretches) {
  const auto truth = PopulationsOf(30, [](double s) { return Peak(s, 0.7, 0.05); });
  const Sample sample = Nuts(SimulatedLogs(truth, 500, 1), 30);
  const Diagnostics worst = Worst(Diagnose(sample.profiles));
  EXPECT_LE(worst.rhat, 1.01);
  EXPECT_GE(std::min(worst.bulk_ess, worst.tail_ess), 1000);
  EXPECT_EQ(sample.divergences, 0);
  EXPECT_GT(DescribeLandscape(sample.profiles, 500).nodes[5].energy_kt.q05, 4);
}

TEST(SamplerTest, IntervalsCoverSmoothAndSharpProfiles) {
  const std::function<double(double)> profiles[] = {
      TwoWells, [](double s) { return 0.1 + Peak(s, 0.4, 0.05) + (s > 0.7 ? 0.4 : 0); }};
  for (const auto& profile : profiles) {
    const std::vector<double> truth = PopulationsOf(16, profile);
    int covered = 0;
    for (int seed = 0; seed < 12; ++seed) {
      const Sample sample = Nuts(SimulatedLogs(truth, 600, seed), 16, 100);
      const Landscape landscape = DescribeLandscape(sample.profiles, 600);
      for (int m = 0; m < 16; ++m) {
        const Estimate& population = landscape.nodes[m].population;
        covered += population.q05 <= truth[m] && truth[m] <= population.q95;
      }
    }
    EXPECT_GE(covered / 192.0, 0.85);
    EXPECT_LT(covered, 192);
  }
}

TEST(SamplerTest, DoublingTheNodesKeepsTheAnswer) {
  const std::vector<double> fine = SimulatedLogs(PopulationsOf(41, TwoWells), 1000, 1);
  std::vector<double> coarse;
  for (size_t i = 0; i < fine.size(); ++i) {
    if (i % 41 % 2 == 0) coarse.push_back(fine[i]);
  }
  const Landscape many = DescribeLandscape(Nuts(fine, 41, 2500).profiles, 1000);
  const Landscape few = DescribeLandscape(Nuts(coarse, 21, 2500).profiles, 1000);
  for (int m = 0; m < 21; ++m) {
    const Estimate& a = few.nodes[m].energy_kt;
    const Estimate& b = many.nodes[2 * m].energy_kt;
    // An end node stands for half a spacing beyond the path, so it depends more on the spacing.
    EXPECT_NEAR(a.mean, b.mean, (m % 20 == 0 ? 0.3 : 0.15) * (a.q95 - a.q05)) << m;
    EXPECT_NEAR((b.q95 - b.q05) / (a.q95 - a.q05), 1, 0.2) << m;
  }
}

TEST(SamplerTest, DrawsDoNotDependOnTheThreads) {
  const std::vector<double> logs = SimulatedLogs(PopulationsOf(10, TwoWells), 300, 1);
  const int threads = omp_get_max_threads();
  omp_set_num_threads(1);
  const Sample alone = Nuts(logs, 10, 200);
  omp_set_num_threads(3);
  const Sample together = Nuts(logs, 10, 200);
  omp_set_num_threads(threads);
  EXPECT_EQ(alone.profiles.chains, together.profiles.chains);
  EXPECT_NE(alone.profiles.chains[0], alone.profiles.chains[1]);
}

TEST(SamplerTest, TooFewDrawsIsAFailure) {
  const absl::Status status =
      SampleByNuts(CertainLogs({5, 9}), PathPrior(2), {4, 5000, 100, 1}, Continue).status();
  EXPECT_TRUE(absl::IsAborted(status));
  EXPECT_TRUE(absl::StrContains(status.message(), "--max-draws")) << status;
}

TEST(SamplerTest, StopsWhenCancelled) {
  const auto stop = [](double) { return false; };
  const std::vector<double> logs = CertainLogs({5, 9});
  EXPECT_TRUE(
      absl::IsCancelled(SampleByNuts(logs, PathPrior(2), {4, 1000, 5000, 1}, stop).status()));
  EXPECT_TRUE(absl::IsCancelled(SampleByMetropolis(logs, 2, {4, 1000, 1}, stop).status()));
}

// Under a flat prior on G the populations are Dirichlet, so the judge reweighs such draws.
TEST(MetropolisTest, SamplesThePapersPosterior) {
  const std::vector<int> counts = {20, 4, 16, 3, 9, 30, 5};
  std::mt19937_64 random(1);
  Eigen::ArrayXd expected = Eigen::ArrayXd::Zero(7);
  for (int i = 0; i < 50000; ++i) {
    Eigen::ArrayXd p(7);
    for (int m = 0; m < 7; ++m) p[m] = std::gamma_distribution<double>(counts[m])(random);
    expected += p / p.sum() / std::pow((p.head(6) / p.tail(6)).log().square().sum(), 2);
  }
  const Sample sample =
      SampleByMetropolis(CertainLogs(counts), 7, {8, 100000, 1}, Continue).value();
  const Landscape landscape = DescribeLandscape(sample.profiles, 87);
  for (int m = 0; m < 7; ++m) {
    EXPECT_NEAR(landscape.nodes[m].population.mean, expected[m] / expected.sum(), 0.002) << m;
  }
}

}  // namespace
}  // namespace thaw::sampling
