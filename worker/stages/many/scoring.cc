// signatures → landmarks → the likelihood job → the trial → rounds of searches → the matrix.

#include "worker/stages/many/scoring.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "absl/strings/str_format.h"
#include "proto/digest.h"
#include "proto/flags.h"
#include "proto/many.pb.h"
#include "worker/compute/lanes.h"
#include "worker/compute/parallel.h"
#include "worker/io/npy.h"
#include "worker/stages/likelihood/job/intake.h"
#include "worker/stages/likelihood/job/job.h"
#include "worker/stages/many/patchwork.h"
#include "worker/stages/many/signature.h"
#include "worker/stages/sampling/matrix_input.h"

namespace thaw::many {
namespace {

using likelihood::kWholePlanArgument;
using likelihood::Plan;

constexpr int kMostSearchedInFull = 128;
constexpr int kMostColumns = 10000;
constexpr double kMostMatrixValues = 2.5e8;  // The sampler then takes about 8 GB.
constexpr int kSignaturesPerTask = 64;
// Until the band is learned, it is taken to end at this many cycles per box.
constexpr double kUsualBandCycles = 55;
// At effort 1: the search's own divergence, and the most that interpolation may add on average.
constexpr double kSearchErrorNats = 0.01;
constexpr double kToleranceNats = 0.04;
// Searches change the posteriors, so a round aims below the tolerance, and another may follow.
constexpr double kAimedShare = 0.7;
constexpr int kMostRounds = 5;

int MostLandmarks(int models) { return kLanes * std::clamp(models / 160, 6, 16); }

// What one round hands to the next.
struct Rounds {
  std::vector<Search> trial, done;
  std::vector<Search> pending;  // One for each child.
  int64_t count = 0;
};
THAW_FIELDS(Rounds, trial, done, pending, count)

models::ModelSet Narrowed(const models::ModelSet& all, std::span<const int> chosen) {
  models::ModelSet some = all;
  some.entries.clear();
  for (const int model : chosen) some.entries.push_back(all.entries[model]);
  return some;
}

absl::StatusOr<Scoring> FromMatrix(const ScoreOptions& options, TaskContext& context) {
  LikelihoodOptions given = options.likelihood();
  LikelihoodOptions usual;
  usual.set_seed(given.seed());
  const std::vector<Flag> usual_flags = FlagsOf(usual);
  for (size_t i = 0; const Flag& flag : FlagsOf(given)) {
    if (flag.Values() == usual_flags[i++].Values() || flag.field->name() == "keep_order") continue;
    return absl::InvalidArgumentError(flag.Spelling() + " does not apply to --log-likelihood");
  }
  if (options.search_all()) {
    return absl::InvalidArgumentError("--search-all does not apply to --log-likelihood");
  }
  SampleOptions files;
  *files.mutable_log_likelihood() = options.log_likelihood();
  files.set_matrix_values(options.matrix_values());
  Scoring scoring;
  const auto check = [&](const std::string& source, int64_t columns) {
    scoring.models = columns;
    if (columns <= kMostColumns) return absl::OkStatus();
    return io::BadInput(source, "has ", columns, " columns, but there may be at most ",
                        kMostColumns, " models (each row is a particle)");
  };
  THAW_ASSIGN_OR_RETURN(scoring.arguments, sampling::ReadMatrixFiles(files, check, context));
  if (scoring.arguments.Has(kHandoverName)) {
    THAW_ASSIGN_OR_RETURN(const std::string bytes, scoring.arguments.Read(kHandoverName));
    THAW_ASSIGN_OR_RETURN(Handover handover, ParseHandover(kHandoverName, bytes));
    if (std::ssize(handover.model_names) == scoring.models) {
      scoring.model_names = std::move(handover.model_names);
    }
  }
  return scoring;
}

absl::StatusOr<Scoring> FromImages(const ScoreOptions& options, TaskContext& context) {
  const LikelihoodOptions& given = options.likelihood();
  if (!given.particle_input().has_particles() || given.model_input().models().empty()) {
    return absl::InvalidArgumentError("give --particles and --models, or --log-likelihood");
  }
  if (options.matrix_values() != SampleOptions::AUTO) {
    return absl::InvalidArgumentError("--matrix-values needs --log-likelihood");
  }
  THAW_ASSIGN_OR_RETURN(likelihood::Work work, likelihood::PlanWork(given, context));
  Plan& plan = work.plan;
  plan.models.disorder.clear();
  Scoring scoring{.models = static_cast<int>(plan.models.entries.size())};
  for (const models::ModelEntry& entry : plan.models.entries)
    scoring.model_names.push_back(entry.name);
  if (1.0 * scoring.models * plan.particle_count > kMostMatrixValues) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%d particles times %d models is over the limit of %.0f million; take fewer of either",
        plan.particle_count, scoring.models, kMostMatrixValues / 1e6));
  }
  const Blobs all = {{likelihood::kModelsArgument, Pack(plan.models)}};
  scoring.children = {options.search_all() || scoring.models <= kMostSearchedInFull
                          ? Task("likelihood", given, all)
                          : Task("many.compare", given, {{kWholePlanArgument, Pack(plan)}})};
  return scoring;
}

absl::Status Compare(const LikelihoodOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Plan all, Unpack<Plan>(context.arguments(), kWholePlanArgument));
  std::vector<Task> parts;
  for (int first = 0; first < std::ssize(all.models.entries); first += kSignaturesPerTask) {
    const int count = std::min<int>(kSignaturesPerTask, all.models.entries.size() - first);
    parts.emplace_back("many.signatures", options, context.arguments(), count)
        .arguments.Set("range", Pack(std::array{first, count}));
  }
  context.Fork(std::move(parts), Task("many.landmarks", options, context.arguments()));
  return absl::OkStatus();
}

absl::Status MeasureSignatures(const LikelihoodOptions& /*options*/, TaskContext& context) {
  using Range = std::array<int, 2>;
  THAW_ASSIGN_OR_RETURN(const Plan all, Unpack<Plan>(context.arguments(), kWholePlanArgument));
  THAW_ASSIGN_OR_RETURN(const Range range, Unpack<Range>(context.arguments(), "range"));
  const Signatures signatures(all.box_pixels, all.pixel_angstrom);
  THAW_ASSIGN_OR_RETURN(const models::DensityLoader load,
                        likelihood::OpenFocused(context.inputs(), all.models, all.focus));
  Points points{signatures.dimensions(), std::vector<float>(signatures.dimensions() * range[1])};
  const auto measure = [&](int i) -> absl::Status {
    THAW_ASSIGN_OR_RETURN(const Volume density, load(range[0] + i));
    std::ranges::copy(signatures.Of(density), points[i].begin());
    return context.Progress(i, range[1]) ? absl::OkStatus() : absl::CancelledError();
  };
  THAW_RETURN_IF_ERROR(
      ParallelFor(range[1], measure, likelihood::ModelThreads({.box_pixels = all.box_pixels})));
  context.Output("signatures", Pack(points));
  return absl::OkStatus();
}

absl::Status SearchLandmarks(const LikelihoodOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Plan all, Unpack<Plan>(context.arguments(), kWholePlanArgument));
  Points signatures;
  for (const Blobs& child : context.children()) {
    THAW_ASSIGN_OR_RETURN(const Points part, Unpack<Points>(child, "signatures"));
    signatures.dimensions = part.dimensions;
    signatures.values.insert(signatures.values.end(), part.values.begin(), part.values.end());
  }
  const double band_angstrom = options.has_band_limit_angstrom()
                                   ? options.band_limit_angstrom()
                                   : all.box_pixels * all.pixel_angstrom / kUsualBandCycles;
  const Points points =
      Signatures(all.box_pixels, all.pixel_angstrom).AsImaged(signatures, band_angstrom, 0);
  // The search takes consecutive models together, and is quickest if they look alike.
  std::vector<int> landmarks;
  for (const std::vector<int>& group : CompactGroups(
           points, ChooseLandmarks(points, kLanes, MostLandmarks(points.size())), kLanes)) {
    landmarks.insert(landmarks.end(), group.begin(), group.end());
  }
  Task patch("many.patch", options, context.arguments());
  patch.arguments.Set("signatures", Pack(signatures));
  patch.arguments.Set("landmarks", Pack(landmarks));
  Blobs chosen = context.arguments();
  chosen.Set(likelihood::kModelsArgument, Pack(Narrowed(all.models, landmarks)));
  context.Fork({Task("likelihood", options, chosen)}, std::move(patch));
  return absl::OkStatus();
}

absl::StatusOr<Patchwork> OpenPatchwork(const Blobs& state, const Plan& plan,
                                        std::vector<int> landmarks, double effort) {
  THAW_ASSIGN_OR_RETURN(const auto learned, Unpack<likelihood::Calibration>(state, "calibration"));
  THAW_ASSIGN_OR_RETURN(const Points signatures, Unpack<Points>(state, "signatures"));
  THAW_ASSIGN_OR_RETURN(std::string bytes, state.Read(kMatrixName));
  THAW_ASSIGN_OR_RETURN(io::NpyArray logs,
                        io::ReadNpy(*io::FileFromString(kMatrixName, std::move(bytes))));
  return Patchwork(
      Signatures(plan.box_pixels, plan.pixel_angstrom)
          .AsImaged(signatures, learned.band_limit_angstrom, learned.b_factor_angstrom2),
      std::move(landmarks), std::move(logs.values), kLanes, kSearchErrorNats / effort);
}

absl::Status ForkSearches(const LikelihoodOptions& options, const Patchwork& patchwork,
                          std::span<const Search> searches, const Plan& all, Plan plan,
                          Rounds rounds, Blobs state, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(
      particles::ParticleSet set,
      particles::Intake(options.particle_input(), context, likelihood::NeedsOf(options)));
  THAW_RETURN_IF_ERROR(likelihood::SupplyDefocus(options, set.table));
  particles::Crop(plan.box_pixels, set);
  THAW_ASSIGN_OR_RETURN(const Blob calibration, state.Get("calibration"));
  plan.pictured_rows.clear();
  std::vector<Task> tasks;
  for (const Search& search : searches) {
    plan.models = Narrowed(all.models, patchwork.ModelsToSearch(search.patch));
    const Blobs frozen = {{"plan", Pack(plan)}, {"calibration", calibration}};
    for (const particles::Batch& batch :
         particles::Shards(set, search.rows, std::ranges::max(all.shard_sizes))) {
      tasks.emplace_back("likelihood.score", options, frozen, batch.size())
          .arguments.Set("rows", Pack(batch));
      rounds.pending.push_back({search.patch, batch.row_numbers});
    }
  }
  ++rounds.count;
  state.Set("rounds", Pack(rounds));
  context.Fork(std::move(tasks), Task("many.patch", options, std::move(state)));
  return absl::OkStatus();
}

struct Outcome {
  std::vector<int> landmarks;
  Trial trial;
  double further_searches = 0;  // Per particle.
  double error_nats = 0;
};

// From each row's best landmark to its best model.
absl::Status RebaseJunk(const Blobs& state, std::span<const double> logs, int64_t models,
                        std::span<float> junk_nats) {
  THAW_ASSIGN_OR_RETURN(std::string bytes, state.Read(kMatrixName));
  THAW_ASSIGN_OR_RETURN(const io::NpyArray landmarks,
                        io::ReadNpy(*io::FileFromString(kMatrixName, std::move(bytes))));
  const int64_t count = landmarks.shape[1];
  for (size_t row = 0, next = 0; next < junk_nats.size(); ++row) {
    const auto own = std::span(landmarks.values).subspan(row * count, count);
    if (std::isnan(own[0])) continue;
    junk_nats[next++] +=
        std::ranges::max(own) - std::ranges::max(logs.subspan(row * models, models));
  }
  return absl::OkStatus();
}

absl::Status PublishMatrix(const Patchwork& patchwork, const Plan& all, const Outcome& outcome,
                           const Blobs& state, TaskContext& context) {
  const int64_t models = all.models.entries.size();
  const std::vector<double> logs = patchwork.Matrix();
  std::string matrix = io::EncodeNpy(logs, {all.particle_count, models});
  THAW_ASSIGN_OR_RETURN(const std::string bytes, state.Read(kHandoverName));
  THAW_ASSIGN_OR_RETURN(Handover handover, ParseHandover(kHandoverName, bytes));
  handover.matrix_sha256 = Sha256Of(matrix);
  THAW_RETURN_IF_ERROR(RebaseJunk(state, logs, models, handover.junk_nats));
  handover.spacing.clear();
  handover.model_names.clear();
  for (const models::ModelEntry& entry : all.models.entries)
    handover.model_names.push_back(entry.name);
  const report::Section section{
      "Interpolation",
      {report::Facts{
           {{"Models", absl::StrCat(models)},
            {"Landmarks", absl::StrCat(outcome.landmarks.size())},
            {"Further searches per particle", absl::StrFormat("%.2f", outcome.further_searches)},
            {"Expected error", absl::StrFormat("%.3f nats", outcome.error_nats)}}},
       report::Paragraph{
           "Every particle was searched against the landmarks, and against further groups of 14 "
           "models where it needed them. The other likelihoods are interpolated. The error is the "
           "mean divergence of a particle's posterior over the models from that of a full search. "
           "The next section describes the search of the landmarks, and numbers only them."}}};
  handover.sections.insert(handover.sections.begin(), section);
  for (const auto& [name, blob] : Blobs{{kMatrixName, Blob(std::move(matrix))},
                                        {kHandoverName, Blob(SerializeHandover(handover))}}) {
    context.Result(name, blob);
    context.Output(name, blob);
  }
  context.Summarize("interpolation", {{"models", models},
                                      {"landmarks", outcome.landmarks},
                                      {"trial_median_error_nats", outcome.trial.measured_nats},
                                      {"trial_variance_factor", outcome.trial.variance_factor},
                                      {"further_searches_per_particle", outcome.further_searches},
                                      {"expected_error_nats", outcome.error_nats}});
  context.Conclude(
      absl::StrFormat("Extended that to %d models with %.2f more searches a particle; the expected "
                      "error is %.3f nats.",
                      models, outcome.further_searches, outcome.error_nats));
  return absl::OkStatus();
}

// Takes in what its children found, and then forks the next round or ends.
absl::Status Patch(const LikelihoodOptions& options, TaskContext& context) {
  Blobs state = context.arguments();
  Rounds rounds;
  if (state.Has("rounds")) {
    THAW_ASSIGN_OR_RETURN(rounds, Unpack<Rounds>(state, "rounds"));
  } else {
    for (const auto& [name, blob] : context.children()[0]) state.Set(name, blob);
  }
  for (size_t i = 0; Search & search : std::exchange(rounds.pending, {})) {
    THAW_ASSIGN_OR_RETURN(const auto scores,
                          Unpack<likelihood::Scores>(context.children()[i++], "scores"));
    for (const likelihood::ParticleScore& score : scores.particles) {
      std::ranges::copy(score.log_likelihood, std::back_inserter(search.logs));
    }
    (rounds.count == 1 ? rounds.trial : rounds.done).push_back(std::move(search));
  }
  THAW_ASSIGN_OR_RETURN(const Plan all, Unpack<Plan>(state, kWholePlanArgument));
  THAW_ASSIGN_OR_RETURN(const Plan plan, Unpack<Plan>(state, "plan"));
  Outcome outcome;
  THAW_ASSIGN_OR_RETURN(outcome.landmarks, Unpack<std::vector<int>>(state, "landmarks"));
  const double effort = likelihood::SettingsFor(options, plan).effort;
  THAW_ASSIGN_OR_RETURN(Patchwork patchwork, OpenPatchwork(state, plan, outcome.landmarks, effort));
  outcome.trial = patchwork.LearnFrom(rounds.trial);
  const double particles = std::reduce(plan.shard_sizes.begin(), plan.shard_sizes.end(), 0.0);
  for (const std::vector<Search>* searches : {&rounds.trial, &rounds.done}) {
    patchwork.Add(*searches);
    for (const Search& search : *searches)
      outcome.further_searches += search.rows.size() / particles;
  }

  outcome.error_nats = patchwork.ExpectedErrorNats();
  const double tolerance = kToleranceNats / effort;
  std::vector<Search> next;
  if (rounds.count == 0) {
    next = patchwork.PlanTrial();
  } else if (outcome.error_nats > tolerance) {
    next = patchwork.PlanSearches(rounds.count < kMostRounds ? kAimedShare * tolerance : 0);
  }
  if (next.empty()) return PublishMatrix(patchwork, all, outcome, state, context);
  return ForkSearches(options, patchwork, next, all, plan, std::move(rounds), std::move(state),
                      context);
}

}  // namespace

absl::StatusOr<Scoring> PlanScoring(const ScoreOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(Scoring scoring, options.log_likelihood().empty()
                                             ? FromImages(options, context)
                                             : FromMatrix(options, context));
  if (scoring.models < 2) return absl::InvalidArgumentError("there is only one model");
  return scoring;
}

void RegisterScoring(Registry& registry) {
  registry.Add({.name = "many.compare", .stage = "Reading inputs", .intake = true}, Compare);
  registry.Add({.name = "many.signatures", .stage = "Comparing models", .unit = "models"},
               MeasureSignatures);
  registry.Add({.name = "many.landmarks", .stage = "Choosing landmarks"}, SearchLandmarks);
  registry.Add({.name = "many.patch", .stage = "Interpolating"}, Patch);
}

}  // namespace thaw::many
