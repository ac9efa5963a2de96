#include "worker/stages/many/many.h"

#include <numeric>
#include <random>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "proto/many.pb.h"
#include "tests/support/files.h"
#include "tests/support/local_job.h"
#include "tests/support/synthetic_set.h"
#include "tests/worker/stages/sampling/simulated_matrix.h"
#include "worker/io/beads.h"
#include "worker/io/mrc.h"
#include "worker/io/npy.h"
#include "worker/io/number_table.h"
#include "worker/physics/log_sum.h"
#include "worker/stages/likelihood/job/intake.h"
#include "worker/stages/likelihood/job/job.h"
#include "worker/stages/many/field.h"
#include "worker/stages/many/groups.h"
#include "worker/stages/many/patchwork.h"

namespace thaw::many {
namespace {

using Files = std::map<std::string, std::string>;
using sampling::Peak;

absl::StatusOr<LocalJobResult> RunMany(const std::string& command,
                                       const google::protobuf::Message& options, Files files) {
  Registry registry;
  likelihood::RegisterLikelihood(registry);
  RegisterMany(registry);
  return RunLocalJob(registry, command, options, {std::move(files)});
}

template <typename Options>
Options OnMatrix() {
  Options options;
  options.mutable_scores()->add_log_likelihood("m.npy");
  options.mutable_chains()->set_min_ess(150);
  return options;
}

Files MatrixFile(const std::vector<double>& logs, int64_t models) {
  return {{"m.npy", io::EncodeNpy(logs, {std::ssize(logs) / models, models})}};
}

std::vector<double> Values(const LocalJobResult& result, const std::string& name) {
  return Must(io::ReadNpy(*InMemory(result.files.at(name)))).values;
}

// The mean Kullback–Leibler divergence of the rows' posteriors.
double MeanDivergence(std::span<const double> exact, std::span<const double> approximate,
                      int models) {
  double sum = 0;
  for (size_t first = 0; first < exact.size(); first += models) {
    const auto log_total = [&](std::span<const double> logs) {
      return std::accumulate(&logs[first], &logs[first] + models, -HUGE_VAL, LogAddExp<double>);
    };
    const double total = log_total(exact);
    const double offset = log_total(approximate) - total;
    for (size_t i = first; i < first + models; ++i) {
      sum += std::exp(exact[i] - total) * (exact[i] - approximate[i] + offset);
    }
  }
  return sum * models / exact.size();
}

// Two wells on an 8 × 11 grid, joined by a valley that bends away from the line between them.
constexpr int kRows = 8, kColumns = 11, kNodes = kRows * kColumns;

double Valley(double i, double j) {
  return Peak(i, 2 + 3 * Peak(j, 5, 1.8), 1.1) * (Peak(j, 1, 1.5) + Peak(j, 9, 1.5) / 2 + 0.15);
}

std::vector<double> ValleyLogs(int particles) {
  std::vector<double> weights(kNodes);
  for (int m = 0; m < kNodes; ++m) weights[m] = Valley(std::div(m, kColumns).quot, m % kColumns);
  std::mt19937 random(1);
  std::discrete_distribution<int> node(weights.begin(), weights.end());
  std::normal_distribution<double> blur(0, 0.7);
  std::vector<double> logs;
  for (int particle = 0; particle < particles; ++particle) {
    const auto [row, column] = std::div(node(random), kColumns);
    const double i = row + blur(random);
    const double j = column + blur(random);
    for (int m = 0; m < kNodes; ++m) {
      logs.push_back(
          -std::pow(std::hypot(i - std::div(m, kColumns).quot, j - m % kColumns) / 0.7, 2) / 2);
    }
  }
  return logs;
}

TEST(FieldTest, WalksAsFarAsThePathsPrior) {
  std::vector<double> distances(81);
  for (int i = 0; i < 81; ++i) distances[i] = std::abs(i / 9 - i % 9) / 8.0;
  for (const sampling::Prior& prior : {FieldPrior(distances, 1), sampling::PathPrior(9)}) {
    double variance = 0;
    for (int j = 0; j < prior.terms(); ++j)
      variance += std::pow(prior.basis[9 * j + 1] - prior.basis[9 * j + 6], 2);
    EXPECT_NEAR(variance, 5 / 8.0, 1e-9);
  }
  EXPECT_NEAR(FieldPrior(distances, 1).frequencies[1], 2 * kPi, 0.2);
}

TEST(SurfaceTest, FindsTheWellsTheValleyAndItsBarrier) {
  auto options = OnMatrix<SurfaceOptions>();
  options.add_grid(kRows);
  options.add_grid(kColumns);
  const LocalJobResult result =
      Must(RunMany("surface", options, MatrixFile(ValleyLogs(4000), kNodes)));
  EXPECT_TRUE(result.findings.at(0).starts_with("Well at (2, 1)")) << result.findings[0];
  EXPECT_TRUE(result.findings.at(1).starts_with("Well at (2, 9)")) << result.findings[1];

  const std::vector<double> surface =
      Must(io::ReadNumberTable(InMemory(result.files.at("surface.csv")))).values;
  double total = 0;
  for (int m = 0; m < kNodes; ++m) total += Valley(surface[8 * m], surface[8 * m + 1]);
  double distance = 0;
  for (int m = 0; m < kNodes; ++m) {
    distance +=
        std::abs(surface[8 * m + 5] - Valley(surface[8 * m], surface[8 * m + 1]) / total) / 2;
  }
  EXPECT_LT(distance, 0.1);

  const std::vector<double> path =
      Must(io::ReadNumberTable(InMemory(result.files.at("path.csv")))).values;
  double farthest = 0;
  double top = 0;
  double true_top = 0;
  for (size_t k = 0; k < path.size(); k += 6) {
    farthest = std::max(farthest, path[k + 1]);
    top = std::max(top, path[k + 3]);
    true_top = std::max(true_top, std::log(Valley(2, 1) / Valley(path[k + 1], path[k + 2])));
  }
  EXPECT_GT(farthest, 3.7);  // The straight line stays at 2, and climbs 5.4 kT.
  EXPECT_LT(true_top, 2.5);
  EXPECT_NEAR(top, true_top, 0.4);
}

TEST(SurfaceTest, RefusesAGridThatDoesNotFitTheModels) {
  const Files files = MatrixFile(ValleyLogs(500), kNodes);
  auto options = OnMatrix<SurfaceOptions>();
  options.add_grid(kColumns);
  options.add_grid(kRows);
  EXPECT_TRUE(absl::StrContains(Refusal(RunMany("surface", options, files)), "not in the order"));
  options.set_grid(1, 9);
  EXPECT_EQ(Refusal(RunMany("surface", options, files)),
            "--grid has 99 nodes, but there are 88 models");
  options.mutable_scores()->mutable_likelihood()->set_effort(2);
  EXPECT_EQ(Refusal(RunMany("surface", options, files)),
            "--effort does not apply to --log-likelihood");
}

// 300 structures along a line, in no order.
class EnsembleTest : public testing::Test {
 protected:
  static constexpr int kCount = 300;

  std::vector<double> Weights(int particles, double least_blur) {
    std::vector<double> logs = sampling::SimulatedLogs(truth, particles, 1, least_blur);
    const std::vector<double> ordered = logs;
    for (size_t i = 0; i < logs.size(); ++i) logs[i] = ordered[i - i % kCount + Place(i % kCount)];
    Files files = MatrixFile(logs, kCount);
    for (int m = 0; m < kCount; ++m) absl::StrAppend(&files["prior.txt"], Prior(Place(m)), "\n");
    auto options = OnMatrix<EnsembleOptions>();
    options.set_prior_weights("prior.txt");
    const std::vector<double> draws =
        Values(Must(RunMany("ensemble", options, files)), "weights.npy");
    std::vector<double> means(kCount);
    for (size_t i = 0; i < draws.size(); ++i)
      means[Place(i % kCount)] += draws[i] * kCount / draws.size();
    return means;
  }

  static int Place(int structure) { return structure * 77 % kCount; }
  // Neighbours differ threefold, which no particle can see.
  static double Prior(int place) { return place == 5 ? 0 : place % 2 == 0 ? 0.75 : 0.25; }

  const std::vector<double> truth = sampling::PopulationsOf(kCount, sampling::TwoWells);
};

TEST_F(EnsembleTest, ParticlesSetTheCoarseWeightsAndThePriorTheFine) {
  const std::vector<double> weights = Weights(2000, 0.042);
  for (int first = 0; first < kCount; first += 60) {
    EXPECT_NEAR(std::reduce(&weights[first], &weights[first] + 60),
                std::reduce(&truth[first], &truth[first] + 60), 0.04);
  }
  EXPECT_EQ(weights[5], 0);
  EXPECT_NEAR(weights[90] / weights[91], 3, 0.3);
  EXPECT_NEAR(std::reduce(weights.begin(), weights.end()), 1, 1e-9);
}

TEST_F(EnsembleTest, RefusesWeightsThatAreNotOneForEachStructure) {
  auto options = OnMatrix<EnsembleOptions>();
  options.set_prior_weights("w");
  const auto refusal = [&](const std::string& text) {
    Files files = MatrixFile(sampling::CertainLogs({2, 2, 2}), 3);
    files["w"] = text;
    return Refusal(RunMany("ensemble", options, files));
  };
  EXPECT_EQ(refusal("0.5\n0.5\n"), "w: has 2 weights, but there are 3 structures");
  EXPECT_TRUE(absl::StrContains(refusal("0.5\n-0.5\n1\n"), "not their logarithms"));
  EXPECT_TRUE(absl::StrContains(refusal("0.1 0.5\n0.2 0.5\n0.3 1\n"), "2 columns"));
  EXPECT_EQ(refusal("weight,time\n0.5,0.1\n#N/A,0.2\n2,0.3\n"),
            "w: line 3, weight: '#N/A' is not a number");
  EXPECT_EQ(refusal("Prior weight\n0.5\n0\n0\n"), "w: under two structures have any weight");
  EXPECT_EQ(refusal("Weight;note;time\n0,5;ok;0,1\n2;ok;0,2\n"),
            "w: has 2 weights, but there are 3 structures");
}

TEST(GroupsTest, StructuresThatTheParticlesTellApartStayApart) {
  std::vector<int> counts(100);
  for (int m = 0; m < 100; ++m) counts[m] = 10 + m % 7;
  const std::vector<double> equal(100, 0.01);
  EXPECT_EQ(FormGroups(sampling::CertainLogs(counts), equal, 8, 1000).size(), 100);
  EXPECT_TRUE(FormGroups(sampling::CertainLogs(counts), equal, 8, 50).too_coarse);
  EXPECT_LT(FormGroups(sampling::SimulatedLogs(equal, 1000, 1), equal, 8, 1000).size(), 30);
}

TEST(RankTest, MatchesTheClosedFormWhereParticlesAreCertain) {
  // Columns 0 and 1 are the two states. Column 2 is as likely as either for no particle.
  std::vector<double> logs;
  for (int i = 0; i < 1000; ++i)
    logs.insert(logs.end(), {i < 700 ? 0.0 : -30, i < 700 ? -30.0 : 0, -2});
  auto options = OnMatrix<RankOptions>();
  for (const char* path : {"2", "1-0", "0-2/2"}) options.add_paths(path);
  const LocalJobResult result = Must(RunMany("rank", options, MatrixFile(logs, 3)));
  const auto rows = Must(io::ReadNamedRows(InMemory(result.files.at("ranking.csv")), "path",
                                           {"log_predictive", "difference", "standard_error"}));
  ASSERT_EQ(rows[0].name, "1-0");
  EXPECT_NEAR(rows[0].numbers[0], 700 * std::log(0.7) + 300 * std::log(0.3), 3);
  ASSERT_EQ(rows[2].name, "2");
  EXPECT_NEAR(rows[2].numbers[1], -2000 - rows[0].numbers[0], 0.01);
  EXPECT_NEAR(rows[2].numbers[2], std::sqrt(1000 * 0.21) * std::log(7 / 3.0), 0.3);

  for (const char* wrong : {"0-3", "1-", "-1", "0-2/0", "a", "0-2/"}) {
    options.set_paths(0, wrong);
    EXPECT_TRUE(Refusal(RunMany("rank", options, MatrixFile(logs, 3))).starts_with("--paths"))
        << wrong;
  }
}

TEST(RankTest, PrefersThePathThroughBothWellsAndSaysWhenItCannotTell) {
  auto options = OnMatrix<RankOptions>();
  options.set_folds(2);
  for (const char* path : {"1-78/11", "22-32", "32-22"}) options.add_paths(path);
  const LocalJobResult result = Must(RunMany("rank", options, MatrixFile(ValleyLogs(300), kNodes)));
  EXPECT_TRUE(result.findings.at(2).starts_with("3. 1-78/11 is behind"));
  EXPECT_TRUE(absl::StrContains(result.warnings.at(0), "do not decide"));
}

// Models are a smooth family plus `detail` of their own, and each particle is one of them plus
// noise. Returns the error that is left, and the patches searched per particle.
std::pair<double, double> PatchLinearModels(double signal, double detail) {
  constexpr int kModels = 320, kParticles = 150, kDimensions = 400;
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  Points points{kDimensions, std::vector<float>(kModels * kDimensions)};
  for (int m = 0; m < kModels; ++m) {
    for (int d = 0; d < kDimensions; ++d) {
      points[m][d] = (std::sqrt(2 * (1 - detail)) * std::sin(d + m * 0.02 * d / kDimensions) +
                      std::sqrt(detail) * normal(random)) /
                     std::sqrt(kDimensions);
    }
  }
  std::vector<double> exact;
  for (int particle = 0; particle < kParticles; ++particle) {
    std::vector<double> image(kDimensions);
    for (int d = 0; d < kDimensions; ++d)
      image[d] = signal * points[particle * 2][d] + normal(random);
    for (int m = 0; m < kModels; ++m) {
      const float* model = points[m].data();
      double log = 0;
      for (int d = 0; d < kDimensions; ++d)
        log += signal * model[d] * (image[d] - signal * model[d] / 2);
      exact.push_back(log);
    }
  }
  const std::vector<int> landmarks = ChooseLandmarks(points, 16, 48);
  std::vector<double> known;
  for (int particle = 0; particle < kParticles; ++particle) {
    for (const int m : landmarks) known.push_back(exact[particle * kModels + m]);
  }
  Patchwork patchwork(points, landmarks, known, 16, 0);
  double searched = 0;
  const auto run = [&](std::vector<Search> searches) {
    for (Search& search : searches) {
      searched += 1.0 * search.rows.size() / kParticles;
      for (const int64_t row : search.rows) {
        const double offset = normal(random);  // As between real searches.
        for (const int m : patchwork.ModelsToSearch(search.patch)) {
          search.logs.push_back(exact[row * kModels + m] + offset);
        }
      }
    }
    return searches;
  };
  const std::vector<Search> trial = run(patchwork.PlanTrial());
  patchwork.LearnFrom(trial);
  patchwork.Add(trial);
  searched = 0;
  while (patchwork.ExpectedErrorNats() > 0.04) patchwork.Add(run(patchwork.PlanSearches(0.028)));
  return {MeanDivergence(exact, patchwork.Matrix(), kModels), searched};
}

TEST(PatchworkTest, SearchesOnlyWhatInterpolationCannotGive) {
  const auto [smooth_error, smooth_searches] = PatchLinearModels(12, 0);
  EXPECT_LT(smooth_error, 0.01);
  EXPECT_EQ(smooth_searches, 0);
  for (const double signal : {3, 12, 60}) {
    const auto [error, searches] = PatchLinearModels(signal, 0.03);
    EXPECT_LT(error, 0.06) << signal;
    EXPECT_GT(searches, 0.3) << signal;
    EXPECT_LT(searches, signal == 3 ? 14 : 6) << signal;  // Of 20.
  }
}

TEST(ScoringTest, InterpolatedLikelihoodsAgreeWithAFullSearch) {
  const SyntheticSet set({30, 30, 30});
  Files files = set.Files();
  RankOptions options;
  LikelihoodOptions& likelihood = *options.mutable_scores()->mutable_likelihood();
  likelihood.mutable_particle_input()->set_particles("particles.star");
  likelihood.set_effort(1);
  const std::vector<io::Bead> first = Must(io::ParseBeads("", set.bead_lists[0]));
  const std::vector<io::Bead> last = Must(io::ParseBeads("", set.bead_lists[2]));
  constexpr int kModels = 132;
  for (int m = 0; m < kModels; ++m) {
    const std::string name = absl::StrFormat("%s/%03d.txt", m < 12 ? "along" : "aside", m);
    likelihood.mutable_model_input()->add_models(name);
    for (size_t i = 0; i < first.size(); ++i) {
      for (int axis = 0; axis < 3; ++axis) {
        const int lift = axis == 2 && i >= 10 ? m / 12 : 0;
        absl::StrAppend(&files[name],
                        lift + std::lerp(first[i].position_angstrom[axis],
                                         last[i].position_angstrom[axis], m % 12 / 11.0F),
                        " ");
      }
      absl::StrAppend(&files[name], first[i].radius_angstrom, " 1\n");
    }
  }
  for (const char* path : {"5-125/24", "0-11"}) options.add_paths(path);
  options.set_folds(2);
  const LocalJobResult quick = Must(RunMany("rank", options, files));
  options.mutable_scores()->set_search_all(true);
  const LocalJobResult full = Must(RunMany("rank", options, files));
  EXPECT_TRUE(quick.summary.contains("interpolation"));
  EXPECT_LT(MeanDivergence(Values(full, "log_likelihood.npy"), Values(quick, "log_likelihood.npy"),
                           kModels),
            0.06);
  EXPECT_EQ(quick.findings.at(2), "1. 0-11 predicts best");
}

// In place of the likelihood job, it ends the run by saying what it would have scored.
absl::Status TellPlan(const LikelihoodOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const likelihood::Work work, likelihood::PlanWork(options, context));
  std::string text = absl::StrCat(work.plan.models.entries.size(), " landmarks before");
  for (const models::ModelEntry& entry : work.plan.focus.backdrop.entries) {
    absl::StrAppend(&text, " ", entry.name);
  }
  return absl::InvalidArgumentError(text);
}

// One bead slides within the mask. Outside it three jump about, which few landmarks could span.
TEST(ScoringTest, LandmarksSpanOnlyTheFocusAndKeepTheBackdropOfAll) {
  Files files = SyntheticSet({20}).Files();
  Volume mask{16, 4, std::vector<float>(16 * 16 * 16)};
  for (size_t i = 0; i < mask.values.size(); ++i) mask.values[i] = i % 16 >= 8;
  files["mask.mrc"] = io::EncodeMrcMap(mask);
  EnsembleOptions options;
  LikelihoodOptions& likelihood = *options.mutable_scores()->mutable_likelihood();
  likelihood.mutable_particle_input()->set_particles("particles.star");
  likelihood.set_focus_mask("mask.mrc");
  for (int m = 0; m <= 132; ++m) {
    std::string& beads = files[absl::StrCat(m)];
    likelihood.mutable_model_input()->add_models(absl::StrCat(m));
    beads = absl::StrFormat("46 %f 32 5 6\n", 30 + m / 33.0);
    for (const int i : {1, 2, 3}) {
      absl::StrAppendFormat(&beads, "16 %f %f 5 1\n", 32 + 6 * std::sin(m * m * i),
                            32 + 6 * std::sin(m * m * (i + 7)));
    }
  }
  Registry registry;
  RegisterMany(registry);
  registry.Add({.name = "likelihood"}, TellPlan);
  EXPECT_EQ(Refusal(RunLocalJob(registry, "ensemble", options, {files})),
            "32 landmarks before 0 33 66 99 132");
}

}  // namespace
}  // namespace thaw::many
