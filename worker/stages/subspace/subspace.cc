// The tasks of `thaw subspace`, in the order in which they run:
//
//   intake → consensus map → search → (pass in shards → update) × kPasses → calibrate
//          → embed in shards → write
//
// Each continuation hands all its arguments on to the next.

#include "worker/stages/subspace/subspace.h"

#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"
#include "proto/subspace.pb.h"
#include "worker/stages/reconstruct/reconstruct.h"
#include "worker/stages/subspace/pass.h"
#include "worker/stages/subspace/plan.h"
#include "worker/stages/subspace/posterior.h"
#include "worker/stages/subspace/results.h"
#include "worker/stages/subspace/update.h"

namespace thaw::subspace {
namespace {

constexpr int kLeastSearchSteps = 6;
constexpr int kMostSearchSteps = 16;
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

absl::Status Intake(const SubspaceOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(
      const particles::ParticleSet set,
      particles::Intake(options.particle_input(), context, {.poses_for = "thaw subspace"}));
  for (const std::string& note : set.notes) context.Warn(note);
  THAW_ASSIGN_OR_RETURN(const Work work, PlanWork(options, context.inputs(), set));
  Blobs arguments = {{"plan", Pack(work.plan)}};
  for (size_t i = 0; i < work.shards.size(); ++i)
    arguments.Set(Named("shard", i), Pack(work.shards[i]));
  for (int half = 0; half < 2; ++half)
    arguments.Set(Named("subset", half), Pack(work.subsets[half]));
  const reconstruct::VolumeSettings settings{.size = OutputSize(set.box_pixels),
                                             .sign = reconstruct::SignOf(options.protein()),
                                             .unit_noise = true};
  THAW_ASSIGN_OR_RETURN(Task consensus,
                        reconstruct::VolumesTask(options.particle_input(), set,
                                                 reconstruct::Consensus(set, settings)));
  context.Fork({std::move(consensus)}, Task("subspace.search", options, arguments));
  return absl::OkStatus();
}

// One task of `kind` for each shard, with the basis of its half set, and then `next`.
absl::Status ForkShards(const SubspaceOptions& options, const Blobs& arguments, const char* kind,
                        const char* next, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Plan plan, Unpack<Plan>(arguments, "plan"));
  std::vector<Task> shards;
  for (size_t i = 0; i < plan.shard_sizes.size(); ++i) {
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
  return ForkShards(options, arguments, "subspace.pass", "subspace.update", context);
}

// Whether some component that stands out from chance agrees better than at any step before.
bool Improved(const Setting& setting, std::vector<double> correlations, std::vector<double>& best) {
  constexpr double kLeastGain = 0.01;
  std::ranges::sort(correlations, std::greater());
  best.resize(correlations.size());
  bool improved = false;
  for (size_t j = 0; j < best.size(); ++j) {
    improved |= correlations[j] > std::max(setting.threshold / 2, best[j] + kLeastGain);
    best[j] = std::max(best[j], correlations[j]);
  }
  return improved;
}

// Many cheap steps from a random start, on a subset at low resolution that stays in memory.
absl::StatusOr<Fit> SearchSubset(const Setting& setting, Fit fit, TaskContext& context) {
  const ImageSampler sampler = SamplerFor(fit.halves[0].frame);
  std::array<Slices, 2> slices;
  for (int half = 0; half < 2; ++half) {
    THAW_ASSIGN_OR_RETURN(const particles::Batch batch, Subset(context, half));
    THAW_RETURN_IF_ERROR(
        LoadSlices(context.inputs(), batch, 0, batch.size(), sampler, slices[half]));
    if (std::ranges::count(slices[half].entries, false, &Slices::Entry::blank) <
        BasisGrid::kMostColumns) {
      return io::BadInput(batch.table, "nearly every image of half set ", half + 1, " is blank");
    }
  }
  std::vector<double> best;
  for (int step = 0; step < kMostSearchSteps; ++step) {
    if (!context.Progress(step, kMostSearchSteps))
      return absl::CancelledError("the job was cancelled");
    std::array<PassSums, 2> sums;
    for (int half = 0; half < 2; ++half) {
      THAW_ASSIGN_OR_RETURN(Pass pass, Pass::Start(context.device(), fit.halves[half]));
      THAW_RETURN_IF_ERROR(pass.Add(slices[half]));
      THAW_ASSIGN_OR_RETURN(sums[half], pass.Finish());
    }
    fit = Update(setting, fit, sums, Outcome::kHalves);
    if (!Improved(setting, fit.correlations, best) && step + 1 >= kLeastSearchSteps) break;
  }
  return fit;
}

absl::Status Search(const SubspaceOptions& options, TaskContext& context) {
  Blobs arguments = context.arguments();
  const Blobs& volumes = context.children()[0];
  THAW_ASSIGN_OR_RETURN(const Plan plan, Unpack<Plan>(arguments, "plan"));
  THAW_ASSIGN_OR_RETURN(const reconstruct::Findings seen, reconstruct::ReadFindings(volumes));
  THAW_RETURN_IF_ERROR(
      NoteBlankImages(seen, options.particle_input().particles(), plan.rows, context));
  THAW_ASSIGN_OR_RETURN(Reconstruction consensus, reconstruct::ReadVolume(volumes, 0));
  THAW_ASSIGN_OR_RETURN(Start start, ChooseStart(options, context.inputs(), plan, consensus));
  Setting& setting = start.setting;
  arguments.Set("consensus", Pack(Consensus{seen.sign, consensus.map, setting.mask, consensus.fsc,
                                            setting.threshold}));

  for (float& value : consensus.map.values) value *= seen.sign;
  Fit fit;
  for (int half = 0; half < 2; ++half) {
    THAW_ASSIGN_OR_RETURN(const particles::Batch batch, Subset(context, half));
    THAW_ASSIGN_OR_RETURN(
        Survey survey,
        SurveyParticles(context, batch, {plan.box_pixels, plan.pixel_angstrom, setting.widest}));
    setting.coverage.push_back(std::move(survey.coverage));
    fit.halves.push_back(FirstBasis(setting, start.frame, consensus.map, plan.columns,
                                    std::move(survey.power), half, options.seed()));
  }
  arguments.Set("setting", Pack(setting));
  THAW_ASSIGN_OR_RETURN(fit, SearchSubset(setting, std::move(fit), context));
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
  for (size_t i = 0; i < plan.shard_halves.size(); ++i) {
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
  for (int half = 0; half < 2; ++half) arguments.Set(Named("basis", half), basis);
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
  const auto shard = [&](int i) {
    return Unpack<Measurements>(context.children()[i], "measurements");
  };
  THAW_ASSIGN_OR_RETURN(findings.embedding,
                        Embed(plan.rows, options.dims(), findings.components.signal,
                              context.children().size(), shard));
  return WriteResults(std::move(findings), context);
}

}  // namespace

void RegisterSubspace(Registry& registry) {
  registry.Add({.name = "subspace", .stage = "Reading inputs", .intake = true}, Intake);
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
