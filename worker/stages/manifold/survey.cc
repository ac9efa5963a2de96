#include "worker/stages/manifold/survey.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "absl/strings/str_format.h"
#include "proto/manifold.pb.h"
#include "worker/compute/parallel.h"
#include "worker/imaging/symmetry.h"
#include "worker/stages/manifold/fit.h"
#include "worker/stages/manifold/portray.h"
#include "worker/stages/reconstruct/reconstruct.h"
#include "worker/stages/subspace/mask.h"
#include "worker/stages/subspace/relaxation.h"

namespace thaw::manifold {
namespace {

constexpr int kSmallestBox = 16;
constexpr int kFewestParticles = 100, kFewestPerHalf = 25;
constexpr size_t kConsensusParticles = 20000, kCalibrationParticles = 512;
constexpr int kCoarsestBand = 3;
constexpr int kDirectionsPerShard = 32;
// Particles in a direction. More see a fainter motion, but each then costs more.
constexpr double kUsualOverRoot = 1.2, kLeastUsual = 250, kMostUsual = 800;
constexpr size_t kThinnest = 40, kPublishedThinnest = 100, kPublishedFullest = 2000;

struct Direction {
  Rotation frame;
  int particles = 0;
  particles::Batch batch;
};
THAW_FIELDS(Direction, frame, particles, batch)

std::string PortraitsName(int shard) { return absl::StrCat("portraits.", shard); }

bool IsPublished(const DirectionOptions& options) {
  return options.preset() == DirectionOptions::PUBLISHED;
}

absl::StatusOr<Symmetry> SymmetryOf(const DirectionOptions& options) {
  Symmetry symmetry;
  THAW_ASSIGN_OR_RETURN(symmetry.imposed, PointGroup(options.symmetry()));
  if (options.has_relax_symmetry()) {
    THAW_ASSIGN_OR_RETURN(symmetry.relaxed, PointGroup(options.relax_symmetry()));
  }
  if (symmetry.relaxed.size() > 1 && symmetry.imposed.size() > 1) {
    return absl::InvalidArgumentError("Give --symmetry or --relax-symmetry, but not both");
  }
  if (symmetry.relaxed.size() > 1 && IsPublished(options)) {
    return absl::InvalidArgumentError("The published preset cannot relax symmetry");
  }
  return symmetry;
}

// The user's, or 0.
int BandOf(const DirectionOptions& options, const particles::ParticleSet& set) {
  if (!options.has_resolution_angstrom()) return 0;
  return std::lround(set.box_pixels * set.pixel_angstrom / options.resolution_angstrom());
}

// Empty if there is none.
absl::StatusOr<Volume> FocusOf(const DirectionOptions& options, const particles::ParticleSet& set,
                               const Inputs& inputs) {
  if (!options.has_focus_mask()) return Volume();
  return subspace::ReadMask(inputs, options.focus_mask(), set.box_pixels, set.pixel_angstrom,
                            set.uncropped_box_pixels);
}

// An expanded table has every particle at every mate on purpose.
bool SeeksSymmetry(const DirectionOptions& options, const io::ParticleTable& table) {
  return !options.has_relax_symmetry() && !IsPublished(options) &&
         SymmetryOf(options)->imposed.size() == 1 &&
         particles::DistinctRows(table).size() == particles::AllRows(table).size();
}

absl::Status ForkConsensus(const DirectionOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const particles::ParticleSet set, ParticlesOf(options, context));
  reconstruct::VolumeRequest request{
      .settings = {.size = ConsensusSize(set.box_pixels, BandOf(options, set)),
                   .padding = Setting::kPadding,
                   .symmetry = options.symmetry(),
                   .sign = reconstruct::SignOf(options.protein()),
                   .unit_noise = true,
                   .keep_halves = SeeksSymmetry(options, set.table)},
      .volumes = {{}}};
  std::mt19937_64 random(options.seed());
  const std::vector<int64_t> rows = particles::AllRows(set.table);
  for (const int64_t row : particles::Draw(rows, kConsensusParticles, random)) {
    request.volumes[0].push_back({static_cast<int32_t>(row)});
  }
  THAW_ASSIGN_OR_RETURN(Task consensus,
                        reconstruct::VolumesTask(options.particle_input(), set, request));
  context.Foresee(10.0 * rows.size() / request.volumes[0].size());
  context.Fork({std::move(consensus)}, Task("manifold.calibrate", options));
  return absl::OkStatus();
}

absl::Status ForkDirections(const DirectionOptions& options, const particles::ParticleSet& set,
                            Survey survey, const Blob& setting, TaskContext& context) {
  const std::vector<int64_t> rows = particles::AllRows(set.table);
  std::vector<Rotation> poses(rows.size());
  std::ranges::transform(rows, poses.begin(),
                         [&](int64_t row) { return RotationOf(set.table.rows[row].pose); });
  const std::vector<Rotation>& group = survey.symmetry.imposed;
  const int usual = std::clamp(kUsualOverRoot * std::sqrt(rows.size()), kLeastUsual, kMostUsual);
  survey.width_radians = options.has_width_degrees() ? Radians(options.width_degrees())
                                                     : WidthFor(poses, group, usual);
  const size_t thinnest = IsPublished(options) ? kPublishedThinnest : kThinnest;
  const size_t fullest =
      IsPublished(options) || options.has_width_degrees() ? kPublishedFullest : 2 * usual;

  std::mt19937_64 random(options.seed());
  std::vector<Direction> directions;
  for (const Cell& cell : Tessellate(poses, group, survey.width_radians)) {
    survey.thin_directions += cell.members.size() < thinnest;
    if (cell.members.size() < thinnest) continue;
    std::vector<int64_t> members(cell.members.size());
    std::ranges::transform(cell.members, members.begin(), [&](int member) { return rows[member]; });
    directions.push_back({cell.frame, static_cast<int>(members.size()),
                          particles::MakeBatch(set, particles::Draw(members, fullest, random))});
    survey.tried += directions.back().batch.size();
  }
  if (directions.empty()) {
    return io::BadInput(
        set.file,
        absl::StrFormat("no direction of %.0f degrees holds %d particles; raise --direction-width",
                        Degrees(survey.width_radians), thinnest));
  }
  survey.shards = (directions.size() + kDirectionsPerShard - 1) / kDirectionsPerShard;
  std::vector<Task> shards;
  for (int64_t shard = 0; shard < survey.shards; ++shard) {
    const auto start = [&](int64_t number) {
      return directions.begin() + number * directions.size() / survey.shards;
    };
    const std::vector own(start(shard), start(shard + 1));
    shards.emplace_back("manifold.embed", options,
                        Blobs{{"setting", setting}, {"directions", Pack(own)}}, own.size());
  }
  context.Fork(std::move(shards),
               Task("manifold.gather", options, {{"setting", setting}, {"survey", Pack(survey)}}));
  return absl::OkStatus();
}

absl::Status CalibrateAndFork(const DirectionOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const particles::ParticleSet set, ParticlesOf(options, context));
  THAW_ASSIGN_OR_RETURN(const auto findings, reconstruct::ReadFindings(context.children()[0]));
  const std::vector<int64_t> rows = particles::AllRows(set.table);
  if (findings.blank_rows.size() == std::min(rows.size(), kConsensusParticles)) {
    return io::BadInput(set.file, "the images are blank");
  }
  THAW_ASSIGN_OR_RETURN(const Reconstruction consensus,
                        reconstruct::ReadVolume(context.children()[0], 0));
  Setting setting{set.box_pixels, set.pixel_angstrom, IsPublished(options),
                  options.has_focus_mask(), findings.sign};
  setting.view_band = BandOf(options, set);
  THAW_ASSIGN_OR_RETURN(setting.mask, FocusOf(options, set, context.inputs()));
  std::mt19937_64 random(options.seed());
  const particles::Batch sample =
      particles::MakeBatch(set, particles::Draw(rows, kCalibrationParticles, random));
  THAW_RETURN_IF_ERROR(Calibrate(context.inputs(), sample, consensus.map, setting));

  Survey survey{.band = setting.band, .view_band = setting.view_band, .sign = setting.sign};
  THAW_ASSIGN_OR_RETURN(survey.symmetry, SymmetryOf(options));
  survey.relaxed_group = options.has_relax_symmetry() ? options.relax_symmetry()
                         : consensus.halves.empty()   ? "C1"
                                                    : subspace::ApparentSymmetry(consensus.halves);
  THAW_ASSIGN_OR_RETURN(survey.symmetry.relaxed, PointGroup(survey.relaxed_group));
  const Blob packed = Pack(setting);
  if (survey.symmetry.relaxed.size() == 1)
    return ForkDirections(options, set, std::move(survey), packed, context);
  context.Fork(
      {FitTask(options.particle_input(), set, packed, setting.band,
               {.symmetry = survey.symmetry, .seed = options.seed()})},
      Task("manifold.tessellate", options, {{"setting", packed}, {"survey", Pack(survey)}}));
  return absl::OkStatus();
}

absl::Status ForkRelaxed(const DirectionOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(particles::ParticleSet set, ParticlesOf(options, context));
  THAW_ASSIGN_OR_RETURN(auto setting, Unpack<Setting>(context.arguments(), "setting"));
  THAW_ASSIGN_OR_RETURN(auto survey, Unpack<Survey>(context.arguments(), "survey"));
  THAW_ASSIGN_OR_RETURN(const auto fitted, Unpack<Fitted>(context.children()[0], "fitted"));
  setting.mean = fitted.model.halves[0][0];
  setting.noise = fitted.model.noise;
  survey.mates.resize(fitted.placements.size());
  std::ranges::transform(fitted.placements, survey.mates.begin(), &Placement::mate);
  TurnToMates(survey.mates, survey.symmetry.relaxed, set.table);
  return ForkDirections(options, set, std::move(survey), Pack(setting), context);
}

absl::Status EmbedDirections(const DirectionOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const auto setting, Unpack<Setting>(context.arguments(), "setting"));
  THAW_ASSIGN_OR_RETURN(const auto directions,
                        Unpack<std::vector<Direction>>(context.arguments(), "directions"));
  THAW_ASSIGN_OR_RETURN(const Symmetry symmetry, SymmetryOf(options));
  const Aligner aligner(setting, symmetry.imposed);
  std::vector<Portrait> portraits(directions.size());
  std::atomic<int> done = 0;
  THAW_RETURN_IF_ERROR(ParallelFor(directions.size(), [&](int d) -> absl::Status {
    const Direction& direction = directions[d];
    THAW_ASSIGN_OR_RETURN(AlignedImages images,
                          aligner.Align(context.inputs(), direction.batch, direction.frame));
    THAW_ASSIGN_OR_RETURN(portraits[d],
                          Portray(context.device().Get<Manifolds>(), aligner, std::move(images),
                                  direction.frame, MoviesOf(options)));
    portraits[d].particles = direction.particles;
    if (!context.Progress(++done, directions.size())) return absl::CancelledError();
    return absl::OkStatus();
  }));
  const int thin = std::erase_if(portraits, [](const Portrait& one) { return one.movies.empty(); });
  context.Output("portraits", Pack(portraits));
  context.Output("counts", Pack(std::array<int, 2>{static_cast<int>(portraits.size()), thin}));
  return absl::OkStatus();
}

absl::Status GatherPortraits(const DirectionOptions& options, TaskContext& context) {
  using Counts = std::array<int, 2>;
  THAW_ASSIGN_OR_RETURN(auto survey, Unpack<Survey>(context.arguments(), "survey"));
  int kept = 0;
  for (int shard = 0; shard < survey.shards; ++shard) {
    THAW_ASSIGN_OR_RETURN(const Blob portraits, context.children()[shard].Get("portraits"));
    THAW_ASSIGN_OR_RETURN(const Counts counts, Unpack<Counts>(context.children()[shard], "counts"));
    context.Output(PortraitsName(shard), portraits);
    kept += counts[0];
    survey.thin_directions += counts[1];
  }
  if (kept == 0) {
    return io::BadInput(options.particle_input().particles(), "no direction has ",
                        Nlsa::kLeastImages, " images that look like the consensus map");
  }
  THAW_ASSIGN_OR_RETURN(const Blob setting, context.arguments().Get("setting"));
  context.Output("setting", setting);
  context.Output("survey", Pack(survey));
  return absl::OkStatus();
}

}  // namespace

int MoviesOf(const DirectionOptions& options) {
  return options.has_movies() ? options.movies() : IsPublished(options) ? 8 : 5;
}

absl::StatusOr<particles::ParticleSet> ParticlesOf(const DirectionOptions& options,
                                                   TaskContext& context, int box_pixels) {
  THAW_ASSIGN_OR_RETURN(
      particles::ParticleSet set,
      particles::Intake(options.particle_input(), context, {.poses_for = "thaw manifold"}));
  particles::Crop(box_pixels, set);
  return set;
}

absl::StatusOr<Task> SurveyTask(const DirectionOptions& options, const particles::ParticleSet& set,
                                const Inputs& inputs) {
  THAW_RETURN_IF_ERROR(SymmetryOf(options).status());
  if (set.box_pixels < kSmallestBox) {
    return io::BadInput(set.file, "the images have ", set.box_pixels,
                        " pixels a side, and thaw manifold needs ", kSmallestBox);
  }
  const std::vector<int64_t> rows = particles::AllRows(set.table);
  const int64_t second =
      std::ranges::count(rows, 1, [&](int64_t row) { return set.table.rows[row].half; });
  if (std::ssize(rows) < kFewestParticles ||
      std::min(second, std::ssize(rows) - second) < kFewestPerHalf) {
    return io::BadInput(set.file, "its half sets have ", rows.size() - second, " and ", second,
                        " particles, and thaw manifold needs ", kFewestPerHalf, " in each and ",
                        kFewestParticles, " in all");
  }
  if (options.has_resolution_angstrom() && BandOf(options, set) < kCoarsestBand) {
    return io::BadInput(
        set.file, absl::StrFormat("--resolution must be finer than %.0f A, a third of the box",
                                  set.box_pixels * set.pixel_angstrom / kCoarsestBand));
  }
  THAW_RETURN_IF_ERROR(FocusOf(options, set, inputs).status());
  return Task("manifold.survey", options);
}

absl::StatusOr<std::vector<Portrait>> ReadPortraits(const Blobs& outputs, const Survey& survey) {
  std::vector<Portrait> all;
  for (int shard = 0; shard < survey.shards; ++shard) {
    THAW_ASSIGN_OR_RETURN(auto some, Unpack<std::vector<Portrait>>(outputs, PortraitsName(shard)));
    std::ranges::move(some, std::back_inserter(all));
  }
  return all;
}

void TurnToMates(std::span<const int32_t> mates, std::span<const Rotation> group,
                 io::ParticleTable& table) {
  for (size_t row = 0; row < mates.size(); ++row) {
    if (mates[row] == 0) continue;
    Pose& pose = table.rows[row].pose;
    pose = subspace::AtMate(pose, group[mates[row]]);
  }
}

void RegisterSurvey(Registry& registry) {
  const char* preparing = "Preparing the directions";
  registry.Add({.name = "manifold.survey", .stage = preparing}, ForkConsensus);
  registry.Add({.name = "manifold.calibrate", .stage = preparing}, CalibrateAndFork);
  registry.Add({.name = "manifold.tessellate", .stage = preparing}, ForkRelaxed);
  registry.Add({.name = "manifold.embed", .stage = "Embedding", .unit = "directions", .gpu = true},
               EmbedDirections);
  registry.Add({.name = "manifold.gather", .stage = "Propagating"}, GatherPortraits);
}

}  // namespace thaw::manifold
