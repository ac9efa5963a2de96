#include "worker/stages/manifold/fit.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "proto/particles.pb.h"
#include "worker/stages/manifold/update.h"

namespace thaw::manifold {
namespace {

constexpr double kSubsetBytesPerHalf = 250e6;
constexpr size_t kLargestSubsetPerHalf = 12000;
constexpr int64_t kRowsPerShard = 32768, kMostShardsPerHalf = 16;
constexpr int kRelaxingRounds = 8;
constexpr std::array kScopes = {Pass::kSeeds, Pass::kEmbedded, Pass::kAll, Pass::kAll};
constexpr double kLeastJunkShare = 0.003;
// A second coordinate that only follows the bend of the first has maps that the first's can make.
constexpr double kLeastNovelty = 0.5, kLeastSecondSignal = 0.01;
constexpr int kLeastFitting = 10;  // In each half.

struct FitPlan {
  int64_t rows = 0;
  FitRequest request;  // Its seeds are those of the first subset, then the second.
  std::vector<int> shard_halves, shard_sizes;  // None if the subsets are all the particles.
};
THAW_FIELDS(FitPlan, rows, request, shard_halves, shard_sizes)

// What a shard needs.
struct Errand {
  Symmetry symmetry;
  Model model;  // With only the maps that score it.
  uint64_t key = 0;
};
THAW_FIELDS(Errand, symmetry, model, key)

struct Placed {
  std::vector<int64_t> rows;
  std::vector<Placement> placements;
};
THAW_FIELDS(Placed, rows, placements)

std::string Numbered(const char* kind, int number) { return absl::StrCat(kind, ".", number); }

size_t SlicesIn(double bytes, int band) {
  return bytes / (sizeof(SliceSample) * kPi / 2 * band * band);
}

absl::Status CheckFitting(const Sums& sums, const std::string& table) {
  if (sums.tally.fitting >= kLeastFitting) return absl::OkStatus();
  return io::BadInput(table, "hardly any particle of one half set looks like the consensus map");
}

// Updates the model, and drops a second coordinate that the data do not bear out.
void Advance(const Setting& setting, const FitRequest& request, std::span<const Estimate, 2> halves,
             Pass::Scope scope, Model& model) {
  const Matrix metric = Update(setting, halves, request.keep_maps && scope != Pass::kSeeds, model);
  if (model.lattice.dimensions == 0) return;
  const double fitting = (halves[0].tally.fitting + halves[1].tally.fitting) /
                         (halves[0].tally.tried + halves[1].tally.tried);
  model.population.junk_share =
      std::max(kLeastJunkShare, scope == Pass::kAll ? 1 - fitting : request.junk_share);
  const bool second = model.correlations[1] >= kLeastCorrelation &&
                      model.novelty >= kLeastNovelty &&
                      model.signals[1] >= kLeastSecondSignal * model.signals[0];
  Rescale(metric, second || request.keep_second ? model.lattice.dimensions : 1, model);
}

// The subsets, in memory.
class Fitter {
 public:
  Fitter(const Setting& setting, const FitRequest& request, TaskContext& context)
      : setting_(setting), request_(request), context_(context) {
    const Lattice lattice{request.dimensions, true};
    Maps maps(lattice.maps(), VolumeSpectrum(setting.mean.size()));
    maps[0] = setting.mean;
    model_ = {
        lattice, {maps, maps}, std::vector(lattice.nodes(), 1.0 / lattice.nodes()), setting.noise};
  }

  Model& model() { return model_; }

  absl::Status Load() {
    const ImageSampler sampler = setting_.SamplerUpTo(setting_.band);
    for (int half = 0; half < 2; ++half) {
      particles::Batch& batch = batches_[half];
      THAW_ASSIGN_OR_RETURN(
          batch, Unpack<particles::Batch>(context_.arguments(), Numbered("subset", half)));
      THAW_RETURN_IF_ERROR(
          LoadSlices(context_.inputs(), batch, 0, batch.size(), sampler, slices_[half]));
    }
    return absl::OkStatus();
  }

  absl::Status FollowSeeds() {
    for (size_t round = 0; round < kScopes.size(); ++round) {
      THAW_RETURN_IF_ERROR(Round(kScopes[round], static_cast<double>(round) / kScopes.size()));
    }
    return absl::OkStatus();
  }

  // Any chance asymmetry of the consensus grows into the real one. The halves take turns, or each
  // might settle on another mate.
  absl::Status Relax() {
    THAW_RETURN_IF_ERROR(Round(Pass::kAll, 0));
    for (int turn = 0; turn < 2 * kRelaxingRounds; ++turn) {
      THAW_ASSIGN_OR_RETURN(estimates_[turn % 2], EstimateHalf(turn % 2, Pass::kAll));
      Advance(setting_, request_, std::span(estimates_).first<2>(), Pass::kAll, model_);
      if (!context_.Progress(turn, 2 * kRelaxingRounds)) return absl::CancelledError();
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Placed> Place(int half) {
    THAW_ASSIGN_OR_RETURN(Pass pass, StartPass(half));
    Placed placed{batches_[half].row_numbers};
    THAW_ASSIGN_OR_RETURN(placed.placements, pass.Place(slices_[half], placed.rows));
    return placed;
  }

 private:
  absl::StatusOr<Pass> StartPass(int half) {
    return Pass::Start(context_.device(), setting_, request_.symmetry, model_,
                       model_.halves[1 - half], request_.seed + 1000 * ++passes_);
  }

  absl::StatusOr<Estimate> EstimateHalf(int half, Pass::Scope scope) {
    THAW_ASSIGN_OR_RETURN(Pass pass, StartPass(half));
    const auto seeds =
        std::span(request_.seeds).subspan(scope == Pass::kAll ? 0 : half * batches_[0].size());
    THAW_RETURN_IF_ERROR(pass.Add(slices_[half], batches_[half].row_numbers, seeds, scope));
    THAW_ASSIGN_OR_RETURN(Sums sums, pass.Finish());
    THAW_RETURN_IF_ERROR(CheckFitting(sums, batches_[half].table));
    return Estimate(setting_, std::move(sums), model_.halves[1 - half]);
  }

  absl::Status Round(Pass::Scope scope, double progress) {
    if (!context_.Progress(progress, 1)) return absl::CancelledError();
    estimates_.clear();
    for (int half = 0; half < 2; ++half) {
      THAW_ASSIGN_OR_RETURN(Estimate estimate, EstimateHalf(half, scope));
      estimates_.push_back(std::move(estimate));
    }
    Advance(setting_, request_, std::span(estimates_).first<2>(), scope, model_);
    return absl::OkStatus();
  }

  const Setting& setting_;
  const FitRequest& request_;
  TaskContext& context_;
  std::array<particles::Batch, 2> batches_;
  std::array<Slices, 2> slices_;
  std::vector<Estimate> estimates_;
  Model model_;
  int passes_ = 0;
};

void OutputFitted(Model model, int64_t rows, std::span<const Placed> parts, TaskContext& context) {
  Fitted fitted{std::move(model), std::vector<Placement>(rows)};
  std::vector<Maps>& halves = fitted.model.halves;
  for (size_t j = 0; j < halves[0].size(); ++j) {
    halves[0][j] = std::move(Mixed({halves[0][j], halves[1][j]}, Matrix(2, 1, {0.5, 0.5}))[0]);
  }
  halves.pop_back();
  for (const Placed& part : parts) {
    for (size_t i = 0; i < part.rows.size(); ++i)
      fitted.placements[part.rows[i]] = part.placements[i];
  }
  context.Output("fitted", Pack(fitted));
}

// A task of `kind` for each shard, and then `next`.
absl::Status ForkOverShards(const ParticleOptions& options, const FitPlan& plan, const Model& model,
                            const char* kind, const char* next, TaskContext& context) {
  Blobs arguments = context.arguments();
  arguments.Set("model", Pack(model));
  THAW_ASSIGN_OR_RETURN(const Blob setting, arguments.Get("setting"));
  std::vector<Blob> errands;
  for (int half = 0; half < 2; ++half) {
    Errand errand{plan.request.symmetry, model, plan.request.seed};
    errand.model.halves.erase(errand.model.halves.begin() + half);
    errands.push_back(Pack(errand));
  }
  std::vector<Task> shards;
  for (size_t i = 0; i < plan.shard_sizes.size(); ++i) {
    THAW_ASSIGN_OR_RETURN(const Blob rows, arguments.Get(Numbered("shard", i)));
    shards.emplace_back(
        kind, options,
        Blobs{{"rows", rows}, {"setting", setting}, {"errand", errands[plan.shard_halves[i]]}},
        plan.shard_sizes[i]);
  }
  context.Fork(std::move(shards), Task(next, options, arguments));
  return absl::OkStatus();
}

absl::Status FitSubsets(const ParticleOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const auto setting, Unpack<Setting>(context.arguments(), "setting"));
  THAW_ASSIGN_OR_RETURN(const auto plan, Unpack<FitPlan>(context.arguments(), "plan"));
  const bool rigid = plan.request.dimensions == 0;
  Fitter fitter(setting, plan.request, context);
  THAW_RETURN_IF_ERROR(fitter.Load());
  THAW_RETURN_IF_ERROR(rigid ? fitter.Relax() : fitter.FollowSeeds());
  if (!plan.shard_sizes.empty()) {
    const bool done = rigid || plan.request.keep_maps;
    return ForkOverShards(options, plan, fitter.model(), done ? "manifold.place" : "manifold.pass",
                          done ? "manifold.placed" : "manifold.update", context);
  }
  std::array<Placed, 2> parts;
  for (int half = 0; half < 2; ++half) {
    THAW_ASSIGN_OR_RETURN(parts[half], fitter.Place(half));
  }
  OutputFitted(std::move(fitter.model()), plan.rows, parts, context);
  return absl::OkStatus();
}

template <bool kPlaces>
absl::Status RunShard(const ParticleOptions& /*options*/, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const auto setting, Unpack<Setting>(context.arguments(), "setting"));
  THAW_ASSIGN_OR_RETURN(const auto errand, Unpack<Errand>(context.arguments(), "errand"));
  THAW_ASSIGN_OR_RETURN(const auto batch, Unpack<particles::Batch>(context.arguments(), "rows"));
  THAW_ASSIGN_OR_RETURN(Pass pass, Pass::Start(context.device(), setting, errand.symmetry,
                                               errand.model, errand.model.halves[0], errand.key));
  const ImageSampler sampler = setting.SamplerUpTo(setting.band);
  const int per_load = std::max<int>(256, SlicesIn(32e6, setting.band));
  Placed placed{batch.row_numbers};
  Slices slices;
  for (int begin = 0; begin < batch.size(); begin += per_load) {
    const int end = std::min(batch.size(), begin + per_load);
    THAW_RETURN_IF_ERROR(LoadSlices(context.inputs(), batch, begin, end, sampler, slices));
    const auto rows = std::span(batch.row_numbers).subspan(begin);
    if constexpr (kPlaces) {
      THAW_ASSIGN_OR_RETURN(const std::vector<Placement> more, pass.Place(slices, rows));
      placed.placements.insert(placed.placements.end(), more.begin(), more.end());
    } else {
      THAW_RETURN_IF_ERROR(pass.Add(slices, rows, {}, Pass::kAll));
    }
    if (!context.Progress(end, batch.size())) return absl::CancelledError();
  }
  if constexpr (kPlaces) {
    context.Output("placed", Pack(placed));
  } else {
    THAW_ASSIGN_OR_RETURN(const Sums sums, pass.Finish());
    context.Output("sums", Pack(sums));
  }
  return absl::OkStatus();
}

absl::Status UpdateAfterShards(const ParticleOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const auto setting, Unpack<Setting>(context.arguments(), "setting"));
  THAW_ASSIGN_OR_RETURN(const auto plan, Unpack<FitPlan>(context.arguments(), "plan"));
  THAW_ASSIGN_OR_RETURN(auto model, Unpack<Model>(context.arguments(), "model"));
  std::array<Sums, 2> sums;
  for (size_t i = 0; i < plan.shard_halves.size(); ++i) {
    THAW_ASSIGN_OR_RETURN(const Sums more, Unpack<Sums>(context.children()[i], "sums"));
    sums[plan.shard_halves[i]].Add(more);
  }
  for (const Sums& half : sums) THAW_RETURN_IF_ERROR(CheckFitting(half, options.particles()));
  const std::array estimates = {Estimate(setting, std::move(sums[0]), model.halves[1]),
                                Estimate(setting, std::move(sums[1]), model.halves[0])};
  Advance(setting, plan.request, estimates, Pass::kAll, model);
  return ForkOverShards(options, plan, model, "manifold.place", "manifold.placed", context);
}

absl::Status GatherPlaced(const ParticleOptions& /*options*/, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const auto plan, Unpack<FitPlan>(context.arguments(), "plan"));
  THAW_ASSIGN_OR_RETURN(auto model, Unpack<Model>(context.arguments(), "model"));
  std::vector<Placed> parts;
  for (const Blobs& child : context.children()) {
    THAW_ASSIGN_OR_RETURN(parts.emplace_back(), Unpack<Placed>(child, "placed"));
  }
  OutputFitted(std::move(model), plan.rows, parts, context);
  return absl::OkStatus();
}

}  // namespace

Task FitTask(const ParticleOptions& options, const particles::ParticleSet& set, const Blob& setting,
             int band, const FitRequest& request) {
  Task task("manifold.fit", options, {{"setting", setting}});
  FitPlan plan{std::ssize(set.table.rows), request};
  plan.request.seeds.clear();
  std::array<std::vector<int64_t>, 2> halves;
  for (const int64_t row : particles::AllRows(set.table))
    halves[set.table.rows[row].half].push_back(row);
  const size_t subset = std::min(kLargestSubsetPerHalf, SlicesIn(kSubsetBytesPerHalf, band));
  const bool sharded = std::max(halves[0].size(), halves[1].size()) > subset;
  std::mt19937_64 random(request.seed);
  for (int half = 0; half < 2; ++half) {
    const std::vector<int64_t> rows = particles::Draw(halves[half], subset, random);
    task.arguments.Set(Numbered("subset", half), Pack(particles::MakeBatch(set, rows)));
    for (size_t i = 0; i < rows.size() && !request.seeds.empty(); ++i) {
      plan.request.seeds.push_back(request.seeds[rows[i]]);
    }
    if (!sharded) continue;
    const int64_t largest =
        std::max(kRowsPerShard, std::ssize(halves[half]) / kMostShardsPerHalf + 1);
    for (const particles::Batch& shard : particles::Shards(set, halves[half], largest)) {
      task.arguments.Set(Numbered("shard", plan.shard_sizes.size()), Pack(shard));
      plan.shard_halves.push_back(half);
      plan.shard_sizes.push_back(shard.size());
    }
  }
  task.arguments.Set("plan", Pack(plan));
  return task;
}

void RegisterFit(Registry& registry) {
  const char* fitting = "Fitting the shared model";
  const char* placing = "Placing particles";
  registry.Add({.name = "manifold.fit", .stage = fitting, .gpu = true}, FitSubsets);
  registry.Add({.name = "manifold.pass",
                .stage = "Refining the shared model",
                .unit = "particles",
                .gpu = true},
               RunShard<false>);
  registry.Add({.name = "manifold.update", .stage = fitting}, UpdateAfterShards);
  registry.Add({.name = "manifold.place", .stage = placing, .unit = "particles", .gpu = true},
               RunShard<true>);
  registry.Add({.name = "manifold.placed", .stage = fitting}, GatherPlaced);
}

}  // namespace thaw::manifold
