#include <gtest/gtest.h>

#include "tests/worker/stages/sampling/simulated_matrix.h"
#include "worker/stages/sampling/diagnostics.h"
#include "worker/stages/sampling/landscape.h"
#include "worker/stages/sampling/spline.h"

namespace thaw::sampling {
namespace {

// Autoregressive chains. Each lies `offset` above the last, and is wider by `spread`. A `grid`
// makes ties.
struct Process {
  int chains, length;
  double correlation, offset, spread, grid;
};

Draws Generate(const Process& process) {
  std::minstd_rand random(1);
  Draws draws{1, std::vector<std::vector<double>>(process.chains)};
  for (int chain = 0; chain < process.chains; ++chain) {
    double state = 0;
    for (int i = 0; i < process.length; ++i) {
      state = process.correlation * state + 1.0 * random() / std::minstd_rand::modulus - 0.5;
      const double value = process.offset * chain + (1 + process.spread * chain) * state;
      draws.chains[chain].push_back(process.grid > 0 ? std::floor(value / process.grid) : value);
    }
  }
  return draws;
}

TEST(DiagnosticsTest, MatchArviz) {
  // From ArviZ 0.23.4 on the same chains: rhat(x), ess(x, method="bulk"), ess(x, method="tail").
  const std::pair<Process, Diagnostics> cases[] = {
      {{4, 500, 0, 0, 0, 0}, {0.9992011508, 2096.250048, 1979.275094}},
      {{4, 501, 0.9, 0, 0, 0}, {1.0304344278, 116.506894, 232.399044}},
      {{4, 300, -0.6, 0, 0, 0}, {1.0008825480, 3695.017495, 1072.708077}},
      {{3, 200, 0.5, 0.3, 0, 0}, {1.2517633117, 9.787036, 52.086885}},
      {{4, 400, 0.2, 0, 1, 0}, {1.1927630960, 1061.831086, 102.559549}},
      {{2, 333, 0.7, 0, 0, 0.125}, {1.0119450383, 108.134856, 256.414156}},
      {{8, 100, 0.99, 1, 0, 0}, {2.4675543827, 10.484759, 32.624511}},
      {{2, 9, 0.3, 0, 0, 0}, {1.2089518166, 19.265920, 19.265920}},
  };
  for (const auto& [process, arviz] : cases) {
    SCOPED_TRACE(process.length);
    const Diagnostics ours = Diagnose(Generate(process))[0];
    EXPECT_NEAR(ours.rhat, arviz.rhat, 1e-9);
    EXPECT_NEAR(ours.bulk_ess, arviz.bulk_ess, 1e-5);
    EXPECT_NEAR(ours.tail_ess, arviz.tail_ess, 1e-5);
  }
}

TEST(DiagnosticsTest, ChainsThatNeverMoveHaveNotConverged) {
  const std::vector<double> stuck(100, 1.5);
  EXPECT_GT(Worst(Diagnose({1, {stuck, stuck}})).rhat, 1.1);
}

TEST(SplineTest, HasTheNaturalSplinesClosedForm) {
  // Through (0, 0), (1, 1), (2, 0) it is (3t − t³) / 2 and its mirror image.
  EXPECT_EQ(Spline(std::vector<double>{0, 1, 0}, 2),
            (std::vector<double>{0, 0.6875, 1, 0.6875, 0}));
  EXPECT_EQ(Spline(std::vector<double>{1, 3}, 2), (std::vector<double>{1, 2, 3}));
}

TEST(SplineTest, FollowsASine) {
  std::vector<double> knots(21);
  for (size_t i = 0; i < knots.size(); ++i) knots[i] = std::sin(i * M_PI / 10);
  const std::vector<double> curve = Spline(knots, 7);
  ASSERT_EQ(curve.size(), 141);
  for (size_t i = 0; i < curve.size(); ++i) EXPECT_NEAR(curve[i], std::sin(i * M_PI / 70), 5e-5);
}

// The profile with independent errors of 0.1 kT at every node.
Draws Scattered(const std::vector<double>& profile) {
  std::mt19937_64 random(1);
  std::normal_distribution<double> error(0, 0.1);
  Draws draws{static_cast<int>(profile.size()), {{}, {}}};
  for (std::vector<double>& chain : draws.chains) {
    for (size_t i = 0; i < 2000 * profile.size(); ++i) {
      chain.push_back(profile[i % profile.size()] + error(random));
    }
  }
  return draws;
}

TEST(LandscapeTest, FindsWellsAndBarriersButNotRipples) {
  const std::vector<double> profile = {3, 2.95, 3, 0, 2, 4, 1, 12, 2};
  const Landscape landscape = DescribeLandscape(Scattered(profile), 1000);
  ASSERT_EQ(landscape.wells.size(), 3);
  ASSERT_EQ(landscape.barriers.size(), 2);
  EXPECT_EQ(landscape.wells[0].node, 3);
  EXPECT_EQ(landscape.wells[2].node, 8);
  EXPECT_NEAR(landscape.wells[1].energy_kt.mean, 1, 0.01);
  EXPECT_NEAR(landscape.wells[1].s.mean, 0.75, 1e-9);

  const Barrier& barrier = landscape.barriers[0];
  EXPECT_EQ(barrier.node, 5);
  EXPECT_NEAR(barrier.forward_kt.mean, 4, 0.01);
  EXPECT_NEAR(barrier.backward_kt.mean, 3, 0.01);
  EXPECT_NEAR(barrier.forward_kt.q95, 4 + 1.645 * 0.1 * std::sqrt(2), 0.02);
  EXPECT_FALSE(barrier.empty);
  EXPECT_TRUE(landscape.barriers[1].empty);

  double total = 0;
  for (const double g : profile) total += std::exp(-g);
  EXPECT_NEAR(landscape.wells[1].population.mean, (std::exp(-1) + std::exp(-4) / 2) / total, 0.003);
  double basins = 0;
  for (const Well& well : landscape.wells) basins += well.population.mean;
  EXPECT_NEAR(basins, 1, 1e-9);
}

TEST(LandscapeTest, FlatProfileIsOneWell) {
  const Landscape landscape = DescribeLandscape(Scattered(std::vector<double>(30)), 1000);
  EXPECT_EQ(landscape.wells.size(), 1);
  EXPECT_TRUE(landscape.barriers.empty());
}

}  // namespace
}  // namespace thaw::sampling
