#include <gtest/gtest.h>

#include <filesystem>

#include "absl/strings/match.h"
#include "proto/digest.h"
#include "proto/sampling.pb.h"
#include "tests/support/local_job.h"
#include "tests/worker/stages/sampling/simulated_matrix.h"
#include "worker/io/npy.h"
#include "worker/io/number_table.h"
#include "worker/io/report/handover.h"
#include "worker/stages/sampling/sampling_stage.h"

namespace thaw::sampling {
namespace {

enum Column { kNode, kS, kMean, kQ05, kQ95, kPopulation, kRhat, kEss, kColumns };

absl::StatusOr<LocalJobResult> RunSample(const std::string& name,
                                         std::map<std::string, std::string> files = {},
                                         SampleOptions options = {}) {
  Registry registry;
  RegisterSampling(registry);
  options.add_log_likelihood(name);
  return RunLocalJob(registry, "sample", options, {std::move(files)});
}

// The reader takes the column of node numbers for row labels.
double Profile(const LocalJobResult& result, int node, Column column) {
  const auto table = io::ReadNumberTable(io::FileFromString("", result.files.at("profile.csv")));
  return table.value().values.at(node * (kColumns - 1) + column - 1);
}

std::string TwoWellMatrix() {
  std::vector<double> logs = CertainLogs({800, 100, 400});
  logs.insert(logs.begin(), 3, NAN);
  return io::EncodeNpy(logs, {1301, 3});
}

TEST(SampleStageTest, WritesTheProfileAndItsDraws) {
  const LocalJobResult result = RunSample("m.npy", {{"m.npy", TwoWellMatrix()}}).value();
  EXPECT_TRUE(result.files.at("profile.csv")
                  .starts_with("node,s,mean,q05,q95,population,rhat,ess\n0,0.000000,0.000000,"));
  EXPECT_NEAR(Profile(result, 1, kMean), std::log(8), 0.03);
  EXPECT_NEAR(Profile(result, 2, kPopulation), 4.0 / 13, 0.002);
  EXPECT_EQ(Profile(result, 2, kS), 1);
  EXPECT_GE(Profile(result, 1, kEss), 1000);

  const io::NpyArray draws = *io::ReadNpy(*io::FileFromString("", result.files.at("draws.npy")));
  ASSERT_EQ(draws.shape.size(), 3);
  EXPECT_EQ(draws.shape[0], 4);
  ASSERT_EQ(draws.shape[2], 3);
  double mean = 0;
  for (size_t i = 1; i < draws.values.size(); i += 3)
    mean += draws.values[i] / (4 * draws.shape[1]);
  EXPECT_NEAR(mean, Profile(result, 1, kMean), 1e-6);

  EXPECT_TRUE(absl::StrContains(result.summary.at("profile"), R"("particles_left_out":1)"));
  EXPECT_TRUE(absl::StrContains(result.findings.at(1), "Barrier at s = 0.50 is 2.0"));
}

LocalJobResult RunWith(const std::vector<double>& logs, Handover handover) {
  const std::string matrix = io::EncodeNpy(logs, {std::ssize(logs) / 3, 3});
  handover.matrix_sha256 = Sha256Of(matrix);
  return RunSample("m.npy", {{"m.npy", matrix}, {kHandoverName, SerializeHandover(handover)}})
      .value();
}

TEST(SampleStageTest, AFlatDensityOnUnevenNodesIsFlat) {
  const LocalJobResult result = RunWith(CertainLogs({1000, 2000, 3000}), {.spacing = {0.5, 1.5}});
  EXPECT_EQ(Profile(result, 1, kS), 0.25);
  for (int node = 0; node < 3; ++node) {
    EXPECT_NEAR(Profile(result, node, kMean), 0, 0.02);
    EXPECT_NEAR(Profile(result, node, kPopulation), (node + 1) / 6.0, 0.002);
  }
}

TEST(SampleStageTest, JunkCountsForNoNode) {
  Handover handover{.junk_nats = std::vector<float>(1500, -80)};
  std::fill_n(handover.junk_nats.begin(), 600, 80);
  EXPECT_NEAR(Profile(RunWith(CertainLogs({900, 300, 300}), handover), 0, kPopulation), 1.0 / 3,
              0.005);
}

TEST(SampleStageTest, SaysWhichSplitsChangeTheProfile) {
  Split fair{"half set", {"1", "2"}}, unfair{"defocus", {"low", "high"}};
  for (int row = 0; row < 3000; ++row) {
    fair.part_of_row += row % 2 == 0 ? '0' : '1';
    unfair.part_of_row += row % 4 < (row < 1000 ? 1 : 3) ? '0' : '1';
  }
  const LocalJobResult result =
      RunWith(CertainLogs({1000, 1000, 1000}), {.splits = {fair, unfair}});
  ASSERT_EQ(result.warnings.size(), 1);
  EXPECT_TRUE(absl::StrContains(result.warnings[0], "changes with the defocus"));
  // Certain particles resolve every node: half the path, with three.
  const auto checks = io::ReadNumberTable(io::FileFromString("", result.files.at("checks.csv")));
  EXPECT_NEAR(checks.value().values.at(2), 0.5, 0.1);
}

TEST(SampleStageTest, TakesOnlyTheHandoverThatBelongsToTheMatrix) {
  const auto run_beside = [](const std::string& matrix) {
    const Handover handover{Sha256Of(matrix),
                            {"open.pdb", "half.pdb", "<shut>.pdb"},
                            R"({"band":6})",
                            {{"Saved section"}}};
    return RunSample("m.npy",
                     {{"m.npy", TwoWellMatrix()}, {kHandoverName, SerializeHandover(handover)}})
        .value();
  };
  const LocalJobResult own = run_beside(TwoWellMatrix());
  EXPECT_TRUE(absl::StrContains(own.files.at("report.html"), "<h2>Saved section</h2>"));
  EXPECT_TRUE(absl::StrContains(own.files.at("report.html"), "<td>&lt;shut&gt;.pdb</td>"));
  EXPECT_EQ(own.summary.at("likelihood"), R"({"band":6})");

  const LocalJobResult stale = run_beside("an earlier matrix");
  EXPECT_FALSE(absl::StrContains(stale.files.at("report.html"), "Saved section"));
  EXPECT_TRUE(absl::StrContains(stale.warnings.at(0), "another matrix"));
  EXPECT_EQ(stale.files.at("draws.npy"), own.files.at("draws.npy"));
}

TEST(SampleStageTest, FailsWhenThePapersChainsDisagree) {
  SampleOptions options;
  options.mutable_sampler()->set_sampler(SamplerOptions::METROPOLIS);
  options.mutable_sampler()->set_metropolis_steps(200);
  const std::string matrix =
      io::EncodeNpy(SimulatedLogs(PopulationsOf(20, TwoWells), 100, 1), {100, 20});
  const absl::Status status = RunSample("m.npy", {{"m.npy", matrix}}, options).status();
  EXPECT_TRUE(absl::IsAborted(status));
  EXPECT_TRUE(absl::StrContains(status.message(), "did not converge in 200 steps"));
}

TEST(SampleStageTest, ATemperatureAddsKilocalories) {
  SampleOptions options;
  options.mutable_sampler()->set_temperature_kelvin(298.15);
  const LocalJobResult result = RunSample("m.npy", {{"m.npy", TwoWellMatrix()}}, options).value();
  const io::NumberTable table =
      *io::ReadNumberTable(io::FileFromString("", result.files.at("profile.csv")));
  ASSERT_EQ(table.columns, kColumns + 2);
  const double* barrier = &table.values[table.columns - 1];
  EXPECT_NEAR(barrier[kMean], std::log(8), 0.03);
  EXPECT_NEAR(barrier[kColumns] / barrier[kMean], 0.59248, 1e-5);
  EXPECT_TRUE(absl::StrContains(result.findings.at(1), "is 1.2"));
  EXPECT_TRUE(absl::StrContains(result.files.at("report.html"), "Forward (kcal/mol)"));
}

TEST(SampleStageTest, RefusesOneModelAndATransposedMatrix) {
  const absl::Status one = RunSample("m.csv", {{"m.csv", "-1\n-2\n"}}).status();
  EXPECT_TRUE(absl::IsInvalidArgument(one));
  EXPECT_EQ(one.message(), "m.csv: a profile needs at least two models, but there is one");
  const std::string wide = io::EncodeNpy(std::vector<double>(6000, -1), {2, 3000});
  EXPECT_TRUE(absl::IsInvalidArgument(RunSample("m.npy", {{"m.npy", wide}}).status()));
}

TEST(SampleStageTest, ReproducesThePopulationsOfTheAuthorsMatrix) {
  const std::string path = THAW_SHARED_DIR "/data/cryo-bife/Pmat.tsv";
  if (!std::filesystem::exists(path)) GTEST_SKIP() << path << " is absent";
  // By two other programs, under a plain random-walk prior.
  const double expected[] = {0.1008, 0.1032, 0.0767, 0.0609, 0.0530, 0.0496, 0.0624,
                             0.0705, 0.0653, 0.0580, 0.0575, 0.0727, 0.0830, 0.0862};
  const LocalJobResult result = RunSample(path).value();
  for (int m = 0; m < 14; ++m) EXPECT_NEAR(Profile(result, m, kPopulation), expected[m], 0.004);
}

}  // namespace
}  // namespace thaw::sampling
