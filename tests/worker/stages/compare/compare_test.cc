#include "worker/stages/compare/compare.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <random>

#include "absl/strings/str_cat.h"
#include "proto/compare.pb.h"
#include "tests/support/local_job.h"
#include "worker/io/npy.h"
#include "worker/stages/compare/agreement.h"

namespace thaw::compare {
namespace {

Column Normals(int count, int seed) {
  std::mt19937 random(seed);
  std::normal_distribution<double> normal;
  Column values(count);
  for (double& value : values) value = normal(random);
  return values;
}

TEST(Agreement, TiesShareTheirRank) {
  EXPECT_EQ(Ranks({7, -1, 7, 3}), (Column{0.75, 0.125, 0.75, 0.375}));
}

TEST(Agreement, IsSpearmansForNormalPairs) {
  const Column own = Normals(20000, 1);
  Column other = Normals(20000, 2);
  for (size_t i = 0; i < own.size(); ++i) other[i] = std::exp(0.8 * other[i] - 0.6 * own[i]);
  const Match match = MatchOf(Ranks(own), {Ranks(Normals(20000, 3)), Ranks(other)});
  const double expected = 6 / std::numbers::pi * std::asin(0.3);
  EXPECT_NEAR(match.correlation, expected, 0.015);
  EXPECT_EQ(match.closest, 1);
  EXPECT_NEAR(match.closest_correlation, -expected, 0.015);
}

TEST(Agreement, SeesThroughTurnedAxesAndFindsWhereItFails) {
  const Column own = Normals(5000, 1), noise = Normals(5000, 2);
  Column sum = own, difference = own, upper = own;
  for (size_t i = 0; i < own.size(); ++i) {
    sum[i] += noise[i];
    difference[i] -= noise[i];
    if (own[i] < 0) upper[i] = -std::abs(noise[i]);
  }
  EXPECT_GT(MatchOf(Ranks(own), {Ranks(sum), Ranks(difference)}).correlation, 0.98);
  const Match match = MatchOf(Ranks(own), {Ranks(upper)});
  EXPECT_LT(match.agreeing[1], 0.6);
  EXPECT_EQ(match.agreeing[3], 1);
}

TEST(Compare, SetsCoordinatesBesideLikelihoods) {
  constexpr int kRows = 300, kModels = 9;
  Column truth = Normals(kRows, 1), logs;
  std::string text = "z\n";
  for (const double value : truth) {
    absl::StrAppend(&text, -value, "\n");
    for (int m = 0; m < kModels; ++m) logs.push_back(-std::pow(value - 0.5 * m + 2, 2) - 1000);
  }
  logs[kModels] = truth[2] = NAN;
  LocalJobSettings settings{{{"a/coordinates.npy", io::EncodeNpy(truth, {kRows, 1})},
                             {"=b.csv", text},
                             {"noise.npy", io::EncodeNpy(Normals(2 * kRows, 5), {kRows, 2})},
                             {"run/log_likelihood.npy", io::EncodeNpy(logs, {kRows, kModels})}}};
  CompareOptions options;
  for (const char* name : {"a/coordinates.npy", "=b.csv", "noise.npy"})
    options.add_coordinates(name);
  options.add_log_likelihood("run/log_likelihood.npy");
  Registry registry;
  RegisterCompare(registry);
  const LocalJobResult result = RunLocalJob(registry, "compare", options, settings).value();
  ASSERT_EQ(result.findings.size(), 3);
  EXPECT_EQ(result.findings[0],
            "=b.csv agrees with the first coordinate of a (rank correlation 1.00)");
  EXPECT_TRUE(result.findings[1].starts_with("noise.npy does not agree"));
  EXPECT_EQ(result.findings[2],
            "run agrees with the first coordinate of a (rank correlation 1.00)");
  EXPECT_NE(result.files.at("agreement.csv").find("a,1,'=b.csv,1.0000,1,-1.0000"),
            std::string::npos);
  const Column ranks =
      io::ReadNpy(*io::FileFromString("ranks", result.files.at("ranks.npy")))->values;
  EXPECT_EQ(ranks[0], ranks[3]);
  EXPECT_TRUE(std::isnan(ranks[4]) && std::isnan(ranks[8]));

  settings.files["noise.npy"] = io::EncodeNpy(Normals(200, 5), {200});
  EXPECT_NE(
      RunLocalJob(registry, "compare", options, settings).status().message().find("has 200 rows"),
      std::string::npos);
}

TEST(Compare, TakesOnlyASubspacesSignalAndLeavesOutAManifoldsJunk) {
  constexpr int kRows = 300;
  const Column truth = Normals(kRows, 1);
  Column components = Normals(2 * kRows, 2), places = Normals(kRows, 3), junk(kRows, 1);
  for (int row = 0; row < kRows; ++row) {
    components[2 * row] = truth[row];
    if (row % 2 == 0) places[row] = truth[row], junk[row] = 0;
  }
  const LocalJobSettings settings{{{"s/coordinates.npy", io::EncodeNpy(components, {kRows, 2})},
                                   {"s/signal.npy", io::EncodeNpy(Column{1, 0}, {2})},
                                   {"m/coordinates.npy", io::EncodeNpy(places, {kRows, 1})},
                                   {"m/junk.npy", io::EncodeNpy(junk, {kRows})}}};
  CompareOptions options;
  for (const char* name : {"s/coordinates.npy", "m/coordinates.npy"}) options.add_coordinates(name);
  Registry registry;
  RegisterCompare(registry);
  const LocalJobResult result = RunLocalJob(registry, "compare", options, settings).value();
  EXPECT_EQ(result.files.at("agreement.csv"),
            "method,coordinate,other,correlation,closest,closest_correlation\n"
            "s,1,m,1.0000,1,1.0000\nm,1,s,1.0000,1,1.0000\n");
}

}  // namespace
}  // namespace thaw::compare
