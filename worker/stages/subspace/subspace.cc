// The tasks of `thaw subspace`, in the order in which they run:
//
//   intake → consensus map → learn the screen → screen in shards → consensus map again → search
//          → (pass in shards → update) × kPasses → calibrate → embed in shards → write
//
// Each continuation hands all its arguments on to the next.

#include "worker/stages/subspace/subspace.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "proto/subspace.pb.h"
#include "worker/io/npy.h"
#include "worker/stages/particles/output_table.h"
#include "worker/stages/reconstruct/reconstruct.h"
#include "worker/stages/subspace/pass.h"
#include "worker/stages/subspace/plan.h"
#include "worker/stages/subspace/posterior.h"
#include "worker/stages/subspace/results.h"
#include "worker/stages/subspace/search.h"

namespace thaw::subspace {
namespace {

constexpr double kNegligibleJunk = 0.01;
constexpr double kWorkPerConsensus = 8;
constexpr int kPasses = 3;

// What the last task needs of the consensus.
struct Consensus {
  int sign = 1;
  Volume mean, mask;
  std::vector<double> fsc;
  double threshold = 0;
};
THAW_FIELDS(Consensus, sign, mean, mask, fsc, threshold)

std::string Named(const char* kind, int number) { return absl::StrCat(kind, ".", number); }

absl::StatusOr<particles::Batch> Subset(const TaskContext& context, int half) {
  return Unpack<particles::Batch>(context.arguments(), Named("subset", half));
}

absl::StatusOr<std::array<particles::Batch, 2>> Subsets(const TaskContext& context) {
  std::array<particles::Batch, 2> subsets;
  for (int half = 0; half < 2; ++half) {
    THAW_ASSIGN_OR_RETURN(subsets[half], Subset(context, half));
  }
  return subsets;
}

absl::StatusOr<particles::ParticleSet> CroppedParticles(const SubspaceOptions& options,
                                                        TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(
      particles::ParticleSet set,
      particles::Intake(options.particle_input(), context, {.poses_for = "thaw subspace"}));
  particles::Crop(kLargestFrame, set);
  return set;
}

// The consensus of the shards that are fitted, and then `next`, with the work as its arguments.
absl::Status ForkConsensus(const SubspaceOptions& options, const particles::ParticleSet& set,
                           const Work& work, Task next, TaskContext& context) {
  next.arguments.Set("plan", Pack(work.plan));
  for (size_t i = 0; i < work.shards.size(); ++i)
    next.arguments.Set(Named("shard", i), Pack(work.shards[i]));
  for (int half = 0; half < 2; ++half)
    next.arguments.Set(Named("subset", half), Pack(work.subsets[half]));
  reconstruct::VolumeRequest request =
      reconstruct::Consensus(set, {.sign = reconstruct::SignOf(options.protein()),
                                   .unit_noise = true,
                                   .keep_halves = true,
                                   .fills_unmeasured = true});
  std::vector<int64_t> junk;
  for (const particles::Batch& shard : std::span(work.shards).subspan(work.plan.fitted_shards()))
    junk.insert(junk.end(), shard.row_numbers.begin(), shard.row_numbers.end());
  // Otherwise the task is the one that has run before, and is recalled.
  if (std::ssize(junk) > kNegligibleJunk * request.volumes[0].size()) {
    std::erase_if(request.volumes[0], [&](const reconstruct::Member& member) {
      return std::ranges::binary_search(junk, member.row);
    });
  }
  THAW_ASSIGN_OR_RETURN(Task consensus,
                        reconstruct::VolumesTask(options.particle_input(), set, request));
  context.Fork({std::move(consensus)}, std::move(next));
  return absl::OkStatus();
}

absl::Status Intake(const SubspaceOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const particles::ParticleSet set, CroppedParticles(options, context));
  for (const std::string& note : set.notes) context.Warn(note);
  THAW_ASSIGN_OR_RETURN(const Work work, PlanWork(options, context.inputs(), set));
  context.Foresee(kWorkPerConsensus);
  return ForkConsensus(options, set, work, Task("subspace.learn", options), context);
}

absl::Status LearnAndForkScreen(const SubspaceOptions& options, TaskContext& context) {
  const Blobs& volumes = context.children()[0];
  THAW_ASSIGN_OR_RETURN(const Plan plan, Unpack<Plan>(context.arguments(), "plan"));
  THAW_ASSIGN_OR_RETURN(const reconstruct::Findings seen, reconstruct::ReadFindings(volumes));
  THAW_RETURN_IF_ERROR(
      NoteBlankImages(seen, options.particle_input().particles(),
                      std::reduce(plan.shard_sizes.begin(), plan.shard_sizes.end()), context));
  THAW_ASSIGN_OR_RETURN(const Reconstruction consensus, reconstruct::ReadVolume(volumes, 0));
  THAW_ASSIGN_OR_RETURN(const auto subsets, Subsets(context));
  THAW_ASSIGN_OR_RETURN(const Screen screen,
                        LearnScreen(options, plan, consensus, seen.sign, subsets, context));
  const Blob packed = Pack(screen);
  std::vector<Task> shards;
  for (size_t i = 0; i < plan.shard_sizes.size(); ++i) {
    THAW_ASSIGN_OR_RETURN(const Blob rows, context.arguments().Get(Named("shard", i)));
    shards.emplace_back("subspace.screen", options, Blobs{{"rows", rows}, {"screen", packed}},
                        plan.shard_sizes[i]);
  }
  const Screening screening{.drops_junk = !options.keep_junk(),
                            .symmetry = screen.symmetry,
                            .relaxed = !screen.symmetric_basis.columns.empty()};
  context.Fork(std::move(shards),
               Task("subspace.settle", options, {{"screening", Pack(screening)}}));
  return absl::OkStatus();
}

absl::Status ScreenShard(const SubspaceOptions& /*options*/, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Screen screen, Unpack<Screen>(context.arguments(), "screen"));
  THAW_ASSIGN_OR_RETURN(const auto batch, Unpack<particles::Batch>(context.arguments(), "rows"));
  THAW_ASSIGN_OR_RETURN(const std::vector<Screened> verdicts,
                        ApplyScreen(screen, batch, true, context));
  context.Output("rows", Pack(batch.row_numbers));
  context.Output("verdicts", Pack(verdicts));
  return absl::OkStatus();
}

void WriteTurnedPoses(const io::ParticleTable& table, TaskContext& context) {
  std::vector<particles::Column> columns;
  std::vector<double> angles(3 * table.rows.size());
  for (const auto& [label, member] : {std::pair("rlnAngleRot", &Pose::rot_degrees),
                                      {"rlnAngleTilt", &Pose::tilt_degrees},
                                      {"rlnAnglePsi", &Pose::psi_degrees}}) {
    const auto angle = [&table, own = member](int64_t row) { return table.rows[row].pose.*own; };
    for (size_t row = 0; row < table.rows.size(); ++row)
      angles[3 * row + columns.size()] = angle(row);
    columns.push_back({label, angle});
  }
  context.Result("poses.star", Blob(particles::EncodeStar(table, columns)));
  context.Result("angles.npy", Blob(io::EncodeNpy(angles, {std::ssize(table.rows), 3})));
}

// Plans anew, with the junk apart and the poses at their mates.
absl::Status Settle(const SubspaceOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(particles::ParticleSet set, CroppedParticles(options, context));
  THAW_ASSIGN_OR_RETURN(Screening screening, Unpack<Screening>(context.arguments(), "screening"));
  screening.rows.resize(set.table.rows.size());
  for (const Blobs& shard : context.children()) {
    THAW_ASSIGN_OR_RETURN(const auto rows, Unpack<std::vector<int64_t>>(shard, "rows"));
    THAW_ASSIGN_OR_RETURN(const auto verdicts, Unpack<std::vector<Screened>>(shard, "verdicts"));
    if (rows.back() >= std::ssize(screening.rows))
      return io::BadInput(set.file, "has changed since the job began");
    for (size_t i = 0; i < rows.size(); ++i) screening.rows[rows[i]] = verdicts[i];
  }
  if (screening.relaxed) {
    THAW_RETURN_IF_ERROR(TurnPoses(screening, set.table));
    WriteTurnedPoses(set.table, context);
  }
  THAW_ASSIGN_OR_RETURN(const Work work, PlanWork(options, context.inputs(), set, [&](int64_t row) {
                          return screening.IsDropped(row);
                        }));
  return ForkConsensus(options, set, work,
                       Task("subspace.search", options, {{"screening", Pack(screening)}}), context);
}

// One task of `kind` for each shard that has a basis, and then `next`.
absl::Status ForkShards(const SubspaceOptions& options, const Blobs& arguments, const char* kind,
                        const char* next, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Plan plan, Unpack<Plan>(arguments, "plan"));
  std::vector<Task> shards;
  for (size_t i = 0; i < plan.shard_sizes.size(); ++i) {
    if (!arguments.Has(Named("basis", plan.shard_halves[i]))) break;
    THAW_ASSIGN_OR_RETURN(const Blob rows, arguments.Get(Named("shard", i)));
    THAW_ASSIGN_OR_RETURN(const Blob basis, arguments.Get(Named("basis", plan.shard_halves[i])));
    shards.emplace_back(kind, options, Blobs{{"rows", rows}, {"basis", basis}},
                        plan.shard_sizes[i]);
  }
  context.Fork(std::move(shards), Task(next, options, arguments));
  return absl::OkStatus();
}

absl::Status ForkPass(const SubspaceOptions& options, const Setting& setting, Fit fit, int pass,
                      Blobs arguments, TaskContext& context) {
  const int size = NextSize(setting, fit, pass == 0);
  for (int half = 0; half < 2; ++half) {
    Resize(fit.halves[half], size);
    arguments.Set(Named("basis", half), Pack(fit.halves[half]));
  }
  arguments.Set("pass", Pack(pass));
  context.Foresee(kPasses - pass - 0.5);  // The embedding is half a pass.
  return ForkShards(options, arguments, "subspace.pass", "subspace.update", context);
}

absl::Status Search(const SubspaceOptions& options, TaskContext& context) {
  Blobs arguments = context.arguments();
  const Blobs& volumes = context.children()[0];
  THAW_ASSIGN_OR_RETURN(const Plan plan, Unpack<Plan>(arguments, "plan"));
  THAW_ASSIGN_OR_RETURN(const reconstruct::Findings seen, reconstruct::ReadFindings(volumes));
  THAW_ASSIGN_OR_RETURN(Reconstruction consensus, reconstruct::ReadVolume(volumes, 0));
  THAW_ASSIGN_OR_RETURN(Start start, ChooseStart(options, context.inputs(), plan, consensus));
  Setting& setting = start.setting;
  arguments.Set("consensus", Pack(Consensus{seen.sign, consensus.map, setting.mask, consensus.fsc,
                                            setting.threshold}));

  for (float& value : consensus.map.values) value *= seen.sign;
  THAW_ASSIGN_OR_RETURN(const auto subsets, Subsets(context));
  THAW_ASSIGN_OR_RETURN(Fit fit, SearchSubsets(subsets, consensus.map, plan.columns, options.seed(),
                                               Outcome::kHalves, start, context));
  arguments.Set("setting", Pack(setting));
  return ForkPass(options, setting, std::move(fit), 0, std::move(arguments), context);
}

absl::Status PassOverShard(const SubspaceOptions& /*options*/, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Basis basis, Unpack<Basis>(context.arguments(), "basis"));
  THAW_ASSIGN_OR_RETURN(const auto batch, Unpack<particles::Batch>(context.arguments(), "rows"));
  THAW_ASSIGN_OR_RETURN(Pass pass, Pass::Start(context.device(), basis));
  THAW_RETURN_IF_ERROR(ForEachLoad(context, batch, SamplerFor(basis.frame), true,
                                   [&](int, const Slices& slices) { return pass.Add(slices); }));
  THAW_ASSIGN_OR_RETURN(const PassSums sums, pass.Finish());
  context.Output("sums", Pack(sums));
  return absl::OkStatus();
}

absl::StatusOr<Components> CalibrateOnSubset(const Setting& setting, Fit fit, int dimensions,
                                             TaskContext& context) {
  const ImageSampler sampler = SamplerFor(fit.halves[0].frame);
  THAW_ASSIGN_OR_RETURN(Pass pass, Pass::Start(context.device(), fit.halves[0]));
  std::vector<float> products;
  const auto take = [&](int, const Slices& slices) -> absl::Status {
    THAW_ASSIGN_OR_RETURN(const std::vector<float> more, pass.Products(slices));
    products.insert(products.end(), more.begin(), more.end());
    return absl::OkStatus();
  };
  for (int half = 0; half < 2; ++half) {
    THAW_ASSIGN_OR_RETURN(const particles::Batch batch, Subset(context, half));
    THAW_RETURN_IF_ERROR(ForEachLoad(context, batch, sampler, false, take));
  }
  return Calibrate(setting, std::move(fit), products, dimensions);
}

absl::Status UpdateAfterPass(const SubspaceOptions& options, TaskContext& context) {
  Blobs arguments = context.arguments();
  THAW_ASSIGN_OR_RETURN(const Plan plan, Unpack<Plan>(arguments, "plan"));
  THAW_ASSIGN_OR_RETURN(const Setting setting, Unpack<Setting>(arguments, "setting"));
  THAW_ASSIGN_OR_RETURN(const int pass, Unpack<int>(arguments, "pass"));
  Fit fit;
  for (int half = 0; half < 2; ++half) {
    THAW_ASSIGN_OR_RETURN(fit.halves.emplace_back(),
                          Unpack<Basis>(arguments, Named("basis", half)));
  }
  std::array<PassSums, 2> sums;
  for (int i = 0; i < plan.fitted_shards(); ++i) {
    THAW_ASSIGN_OR_RETURN(const PassSums more, Unpack<PassSums>(context.children()[i], "sums"));
    sums[plan.shard_halves[i]].Add(more);
  }
  const bool last = pass + 1 == kPasses;
  fit = Update(setting, fit, sums, last ? Outcome::kMerged : Outcome::kHalves);
  sums = {};
  if (!last)
    return ForkPass(options, setting, std::move(fit), pass + 1, std::move(arguments), context);

  THAW_ASSIGN_OR_RETURN(Components components,
                        CalibrateOnSubset(setting, std::move(fit), options.dims(), context));
  const Blob basis = Pack(components.basis);
  for (int half = 0; half <= kJunkShard; ++half) arguments.Set(Named("basis", half), basis);
  components.basis = {};
  arguments.Set("components", Pack(components));
  return ForkShards(options, arguments, "subspace.embed", "subspace.write", context);
}

absl::Status EmbedShard(const SubspaceOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Basis basis, Unpack<Basis>(context.arguments(), "basis"));
  THAW_ASSIGN_OR_RETURN(const auto batch, Unpack<particles::Batch>(context.arguments(), "rows"));
  THAW_ASSIGN_OR_RETURN(Pass pass, Pass::Start(context.device(), basis));
  Measurements measurements = Measurements::Blank(batch.row_numbers, options.dims());
  const auto take = [&](int first, const Slices& slices) -> absl::Status {
    THAW_ASSIGN_OR_RETURN(const std::vector<float> products, pass.Products(slices));
    const int k = basis.columns.size();
#pragma omp parallel for
    for (int i = 0; i < slices.size(); ++i) {
      if (slices.entries[i].blank) continue;
      const auto own = std::span(products).subspan(i * (k + 1) * k);
      measurements.Set(first + i, Posterior(own, k, basis.contrast_variance, 2),
                       slices.entries[i].noise);
    }
    return absl::OkStatus();
  };
  THAW_RETURN_IF_ERROR(ForEachLoad(context, batch, SamplerFor(basis.frame), true, take));
  context.Output("measurements", Pack(measurements));
  return absl::OkStatus();
}

absl::Status Write(const SubspaceOptions& options, TaskContext& context) {
  const Blobs& arguments = context.arguments();
  THAW_ASSIGN_OR_RETURN(const Plan plan, Unpack<Plan>(arguments, "plan"));
  THAW_ASSIGN_OR_RETURN(Consensus consensus, Unpack<Consensus>(arguments, "consensus"));
  Findings findings{options.particle_input().particles(),
                    options.dims(),
                    consensus.sign,
                    std::move(consensus.mean),
                    std::move(consensus.mask),
                    consensus.fsc,
                    consensus.threshold};
  THAW_ASSIGN_OR_RETURN(findings.components, Unpack<Components>(arguments, "components"));
  THAW_ASSIGN_OR_RETURN(findings.components.basis, Unpack<Basis>(arguments, Named("basis", 0)));
  THAW_ASSIGN_OR_RETURN(findings.screening, Unpack<Screening>(arguments, "screening"));
  findings.labels = plan.labels;
  const auto shard = [&](int i) {
    return Unpack<Measurements>(context.children()[i], "measurements");
  };
  THAW_ASSIGN_OR_RETURN(findings.embedding,
                        Embed(plan.rows, options.dims(), findings.components.signal,
                              plan.fitted_shards(), context.children().size(), shard));
  return WriteResults(std::move(findings), context);
}

}  // namespace

void RegisterSubspace(Registry& registry) {
  registry.Add({.name = "subspace", .stage = "Reading inputs", .intake = true}, Intake);
  registry.Add({.name = "subspace.learn", .stage = "Looking for junk and symmetry", .gpu = true},
               LearnAndForkScreen);
  registry.Add(
      {.name = "subspace.screen", .stage = "Screening particles", .unit = "particles", .gpu = true},
      ScreenShard);
  registry.Add({.name = "subspace.settle", .stage = "Setting junk aside"}, Settle);
  registry.Add({.name = "subspace.search", .stage = "Searching for components", .gpu = true},
               Search);
  registry.Add(
      {.name = "subspace.pass", .stage = "Refining components", .unit = "particles", .gpu = true},
      PassOverShard);
  registry.Add({.name = "subspace.update", .stage = "Filtering components", .gpu = true},
               UpdateAfterPass);
  registry.Add(
      {.name = "subspace.embed", .stage = "Placing particles", .unit = "particles", .gpu = true},
      EmbedShard);
  registry.Add({.name = "subspace.write", .stage = "Writing coordinates and maps"}, Write);
}

}  // namespace thaw::subspace
