// Expectation–maximisation. Each iteration is a chain of tasks:
//
//   refine.align (shards) → refine.insert → volumes → refine.update
//
// The first draws each particle's poses from its posterior under its own half's reference, the next
// two back-project the draws, and the last makes new references of the half maps.

#include "worker/stages/refine/refine.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "proto/models.pb.h"
#include "proto/refine.pb.h"
#include "worker/imaging/symmetry.h"
#include "worker/stages/models/model_set.h"
#include "worker/stages/reconstruct/reconstruct.h"
#include "worker/stages/refine/expectation.h"
#include "worker/stages/refine/restoration.h"
#include "worker/stages/refine/results.h"
#include "worker/stages/refine/schedule.h"

namespace thaw::refine {
namespace {

constexpr int kLargestMap = 512;
constexpr double kHalfDamping = 0.02;
constexpr double kPixelsPerShard = 1 << 23;

// What every task between intake and the end starts from.
struct Job {
  static absl::StatusOr<Job> Resume(const RefineOptions& options, const TaskContext& context) {
    Job job;
    THAW_ASSIGN_OR_RETURN(job.plan, Unpack<Plan>(context.arguments(), "plan"));
    THAW_ASSIGN_OR_RETURN(job.state, Unpack<State>(context.arguments(), "state"));
    THAW_ASSIGN_OR_RETURN(
        job.data, alignment::Reopen(options.particle_input(), context.inputs(), job.plan.layout));
    return job;
  }

  Blobs Arguments() const { return {{"plan", Pack(plan)}, {"state", Pack(state)}}; }

  std::vector<int64_t> Rows() const {
    // An opening that kept its particles would fit their noise.
    std::mt19937_64 random(plan.seed + (OpeningShell(plan, state) > 0 ? state.history.size() : 0));
    return particles::Draw(particles::AllRows(data.set.table), state.particles, random);
  }

  Plan plan;
  State state;
  alignment::Dataset data;
};

absl::Status CheckHalves(const particles::ParticleSet& set) {
  const std::vector<int64_t> rows = particles::AllRows(set.table);
  const int64_t first =
      std::ranges::count_if(rows, [&](int64_t row) { return set.table.rows[row].half == 0; });
  if (10 * std::min(first, std::ssize(rows) - first) >= std::ssize(rows)) return absl::OkStatus();
  return io::BadInput(set.file, "its half sets have ", first, " and ", rows.size() - first,
                      " particles; remove rlnRandomSubset to have them drawn anew");
}

absl::Status Intake(const RefineOptions& options, TaskContext& context) {
  Job job{{.symmetry = absl::AsciiStrToUpper(options.symmetry()),
           .reference_name = options.reference(),
           .most_iterations = options.iterations(),
           .effort = options.effort(),
           .seed = options.seed(),
           .sign = reconstruct::SignOf(options.protein())}};
  Plan& plan = job.plan;
  THAW_RETURN_IF_ERROR(PointGroup(plan.symmetry).status());
  THAW_ASSIGN_OR_RETURN(job.data,
                        alignment::Admit(options.particle_input(),
                                         options.has_map_size() ? options.map_size() : kLargestMap,
                                         !options.ignore_vesicles(), context));
  const particles::ParticleSet& set = job.data.set;
  plan.layout = job.data.layout();
  THAW_RETURN_IF_ERROR(CheckHalves(set));
  if (plan.layout.has_sites && !plan.symmetry.starts_with('C')) {
    return io::BadInput(set.file, "a protein in a membrane has two unlike ends, which ",
                        plan.symmetry, " symmetry would swap; give Cn or --ignore-vesicles");
  }
  if (!plan.layout.has_sites && !options.has_reference()) {
    return io::BadInput(set.file,
                        "give --reference; only particles that thaw extract has tied to "
                        "vesicles can do without");
  }
  const double box_angstrom = plan.layout.box_angstrom(), finest = plan.layout.box_pixels / 3.0;
  plan.shared_shell = options.has_start_angstrom()
                          ? box_angstrom / options.start_angstrom()
                          : std::min(options.has_reference() ? 6.0 : 8.0, finest);
  if (plan.shared_shell < 2 || plan.shared_shell > finest) {
    return io::BadInput(set.file, "--start-resolution must be from ", box_angstrom / finest,
                        " A (three pixels) to ", box_angstrom / 2, " A (half the box)");
  }
  THAW_ASSIGN_OR_RETURN(plan.has_twins, RequireTwins(set, context));

  job.state = FirstState(plan);
  if (plan.most_iterations <= 3) job.state.particles = plan.layout.particles;
  Task start("refine.start", options, job.Arguments());
  if (options.has_reference()) {
    ModelOptions reference;
    reference.add_models(options.reference());
    THAW_ASSIGN_OR_RETURN(
        const models::ModelSet models,
        models::SurveyModels(reference, context.inputs(),
                             {set.box_pixels, set.pixel_angstrom,
                              /*is_symmetric=*/plan.symmetry != "C1" || plan.layout.has_sites}));
    for (const std::string& note : models.notes) context.Warn(note);
    start.arguments.Set("models", Pack(models));
  }
  context.Fork({}, std::move(start));
  return absl::OkStatus();
}

void ForkAlignment(const RefineOptions& options, Job& job, const std::array<Volume, 2>& references,
                   TaskContext& context) {
  const Blobs common = job.Arguments();
  const int box = job.plan.layout.box_pixels;
  std::vector<Task> shards;
  for (const int half : {0, 1}) {
    std::vector<int64_t> rows = job.Rows();
    std::erase_if(rows, [&](int64_t row) { return job.data.set.table.rows[row].half != half; });
    if (rows.empty()) continue;
    const Blob reference = Pack(references[half]);
    for (const particles::Batch& batch :
         particles::Shards(job.data.set, rows, std::max(256.0, kPixelsPerShard / (box * box)))) {
      Blobs& arguments =
          shards.emplace_back("refine.align", options, common, batch.size()).arguments;
      arguments.Set("half", Pack(half));
      arguments.Set("reference", reference);
      arguments.Set("shard", Pack(Shard{batch, job.data.SitesOf(batch)}));
    }
  }
  // A usual job amounts to this many passes over all the particles.
  context.Foresee(std::min(job.plan.most_iterations - 1.0, 6.0) * job.plan.layout.particles /
                  job.state.particles);
  context.Fork(std::move(shards), Task("refine.insert", options, common));
}

absl::StatusOr<Task> BackProject(const RefineOptions& options, const Plan& plan,
                                 const particles::ParticleSet& set, const Alignments& alignments,
                                 reconstruct::VolumeSettings settings) {
  settings.symmetry = plan.symmetry;
  settings.sign = plan.sign;
  settings.unit_noise = true;
  reconstruct::VolumeRequest request{settings};
  request.volumes.resize(1);
  request.poses.resize(set.table.rows.size());
  for (const Alignment& one : alignments) {
    if (one.draws.empty()) continue;
    request.volumes[0].push_back({static_cast<int32_t>(one.row)});
    request.poses[one.row] = one.draws;
  }
  return reconstruct::VolumesTask(options.particle_input(), set, request);
}

absl::Status ForkInsertion(const RefineOptions& options, const Job& job,
                           const Alignments& alignments, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(
      Task volumes,
      BackProject(options, job.plan, job.data.set, alignments,
                  {.size = job.state.map_size, .keep_halves = true, .half_damping = kHalfDamping}));
  Task update("refine.update", options, job.Arguments());
  update.arguments.Set("alignments", Pack(alignments));
  context.Fork({std::move(volumes)}, std::move(update));
  return absl::OkStatus();
}

absl::Status Start(const RefineOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(Job job, Job::Resume(options, context));
  THAW_ASSIGN_OR_RETURN(job.plan.power, alignment::MeasurePower(context.inputs(), job.data.set));
  alignment::Seating& seating = job.state.seating;
  if (job.plan.layout.has_sites) seating = alignment::FitSeating(job.data.sites);
  if (!options.has_reference()) {
    job.state.membrane_z_angstrom = -seating.height_angstrom;
    return ForkInsertion(options, job, AlignToVesicles(job.plan, job.state, job.data, job.Rows()),
                         context);
  }
  // Which way the reference's z points is yet to be seen.
  seating = {0, 0.5, std::hypot(seating.height_angstrom, seating.place_error_angstrom)};
  THAW_ASSIGN_OR_RETURN(const auto models, Unpack<models::ModelSet>(context.arguments(), "models"));
  THAW_ASSIGN_OR_RETURN(const Volume given, models::OpenModels(context.inputs(), models)(0));
  THAW_ASSIGN_OR_RETURN(const Volume reference, StartingMap(job.plan, given));
  AdoptReference(job.plan, reference, job.state);
  job.state.signal.clear();  // Its scale is a guess.
  if (job.plan.sign == 0) {
    THAW_ASSIGN_OR_RETURN(job.plan.sign,
                          JudgeSign(job.plan, job.state, reference, job.data, context));
  }
  ForkAlignment(options, job, {reference, reference}, context);
  return absl::OkStatus();
}

absl::Status AlignShard(const RefineOptions& /*options*/, TaskContext& context) {
  const Blobs& arguments = context.arguments();
  THAW_ASSIGN_OR_RETURN(const Plan plan, Unpack<Plan>(arguments, "plan"));
  THAW_ASSIGN_OR_RETURN(const State state, Unpack<State>(arguments, "state"));
  THAW_ASSIGN_OR_RETURN(const int half, Unpack<int>(arguments, "half"));
  THAW_ASSIGN_OR_RETURN(const Shard shard, Unpack<Shard>(arguments, "shard"));
  THAW_ASSIGN_OR_RETURN(const std::string bytes, arguments.Read("reference"));
  const auto create = [&]() -> absl::StatusOr<std::unique_ptr<likelihood::Scorer>> {
    THAW_ASSIGN_OR_RETURN(Volume reference, Unpack<Volume>({{"map", Blob(bytes)}}, "map"));
    return MakeScorer(plan, state, std::move(reference), context.device());
  };
  // A pipeline may hold several refinements, so the key names the map too.
  const std::string key = absl::StrCat("refine.", state.history.size(), ".", half, ".", plan.seed,
                                       ".", plan.effort, ".", std::hash<std::string>()(bytes));
  THAW_ASSIGN_OR_RETURN(const auto scorer, context.Prepared<likelihood::Scorer>(key, create));
  THAW_ASSIGN_OR_RETURN(const Alignments alignments, Align(*scorer, state, shard, context));
  context.Output("alignments", Pack(alignments));
  return absl::OkStatus();
}

absl::Status Insert(const RefineOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(Job job, Job::Resume(options, context));
  Alignments all;
  for (const Blobs& child : context.children()) {
    THAW_ASSIGN_OR_RETURN(Alignments some, Unpack<Alignments>(child, "alignments"));
    std::ranges::move(some, std::back_inserter(all));
  }
  LearnPriors(job.plan, all, job.data, job.state);
  return ForkInsertion(options, job, all, context);
}

absl::Status ForkLastMaps(const RefineOptions& options, const Job& job, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const auto alignments,
                        Unpack<Alignments>(context.arguments(), "alignments"));
  std::vector<Task> maps;
  THAW_ASSIGN_OR_RETURN(Task subtracted, BackProject(options, job.plan, job.data.set, alignments,
                                                     {.keep_halves = true}));
  maps.push_back(std::move(subtracted));
  if (job.plan.has_twins) {
    THAW_ASSIGN_OR_RETURN(const particles::ParticleSet twins, TwinsOf(job.data.set));
    THAW_ASSIGN_OR_RETURN(Task restored, BackProject(options, job.plan, twins, alignments, {}));
    maps.push_back(std::move(restored));
  }
  Task write("refine.write", options, job.Arguments());
  write.arguments.Set("alignments", Pack(alignments));
  context.Fork(std::move(maps), std::move(write));
  return absl::OkStatus();
}

absl::Status Update(const RefineOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(Job job, Job::Resume(options, context));
  THAW_ASSIGN_OR_RETURN(const auto findings, reconstruct::ReadFindings(context.children()[0]));
  THAW_ASSIGN_OR_RETURN(const Reconstruction maps,
                        reconstruct::ReadVolume(context.children()[0], 0));
  job.plan.sign = findings.sign;
  const MaskedHalves masked(maps);
  const bool is_first_guess = !options.has_reference() && job.state.history.empty();
  if (!Advance(job.plan, masked, job.state) && !is_first_guess) {
    return ForkLastMaps(options, job, context);
  }
  const std::array<Volume, 2> references =
      NextReferences(job.plan, masked, OpeningShell(job.plan, job.state));
  AdoptReference(job.plan, references[0], job.state);
  ForkAlignment(options, job, references, context);
  return absl::OkStatus();
}

absl::Status Write(const RefineOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Job job, Job::Resume(options, context));
  Results results{job.plan, job.state};
  THAW_ASSIGN_OR_RETURN(results.alignments, Unpack<Alignments>(context.arguments(), "alignments"));
  THAW_ASSIGN_OR_RETURN(results.maps, reconstruct::ReadVolume(context.children()[0], 0));
  if (job.plan.has_twins) {
    THAW_ASSIGN_OR_RETURN(Reconstruction twins, reconstruct::ReadVolume(context.children()[1], 0));
    results.disc_angstrom =
        options.has_disc_angstrom() ? options.disc_angstrom() : DiscDiameterFor(results.maps.map);
    results.restored = MaskedToDisc(std::move(twins.map), results.disc_angstrom);
  }
  return Publish(results, job.data.set, context);
}

}  // namespace

void RegisterRefine(Registry& registry) {
  registry.Add({.name = "refine", .stage = "Reading inputs", .intake = true}, Intake);
  registry.Add({.name = "refine.start", .stage = "Making the first map"}, Start);
  registry.Add({.name = "refine.align", .stage = "Aligning", .unit = "particles", .gpu = true},
               AlignShard);
  registry.Add({.name = "refine.insert", .stage = "Making maps"}, Insert);
  registry.Add({.name = "refine.update", .stage = "Making maps"}, Update);
  registry.Add({.name = "refine.write", .stage = "Writing results"}, Write);
}

}  // namespace thaw::refine
