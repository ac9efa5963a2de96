#include "worker/stages/landscape/landscape.h"

#include <algorithm>
#include <cmath>

#include "proto/landscape.pb.h"
#include "worker/io/mrc.h"
#include "worker/io/report/slices.h"
#include "worker/stages/landscape/neighbours.h"
#include "worker/stages/landscape/nodes.h"
#include "worker/stages/landscape/results.h"
#include "worker/stages/particles/provenance.h"
#include "worker/stages/reconstruct/volumes.h"

namespace thaw::landscape {
namespace {

constexpr const char* kSurveyTask = "landscape.survey";
constexpr const char* kWriteTask = "landscape.write";
constexpr int kMaxPaths = 400;
constexpr int kMaxVolumes = 2000;
constexpr double kMaxVolumeBytes = 4e9;  // The last task holds them all.
constexpr double kPadding = 1.5;
// The back-projector reads the particles once if its grids, of 16 bytes a padded voxel, fit this.
constexpr double kOnePassBytes = 2.4e9;
constexpr int kLeastAutomaticBox = 48;
constexpr int kLeastCrop = 128;

struct Given {
  Embedding embedding;
  std::optional<particles::ParticleSet> set;
};

absl::StatusOr<Given> ReadGiven(const LandscapeOptions& options, TaskContext& context) {
  Given given;
  if (!options.particle_input().has_particles()) {
    if (options.particle_input().has_half())
      return absl::InvalidArgumentError("--half needs --particles");
    THAW_ASSIGN_OR_RETURN(given.embedding, ReadEmbedding(options, context.inputs()));
    return given;
  }
  THAW_ASSIGN_OR_RETURN(given.set, particles::Intake(options.particle_input(), context,
                                                     {.poses_for = "thaw landscape"}));
  io::ParticleTable& table = given.set->table;
  THAW_ASSIGN_OR_RETURN(given.embedding, ReadEmbedding(options, context.inputs(), table.left_out));
  if (std::ssize(table.rows) != given.embedding.input_rows) {
    return io::BadInput(options.coordinates(), "has ", given.embedding.input_rows, " rows, but ",
                        given.set->file, " has ", table.rows.size(),
                        " particles; they must correspond one to one");
  }
  const std::vector<double>& angles = given.embedding.angles;
  for (size_t row = 0; row < angles.size() / 3; ++row) {
    Pose& pose = table.rows[row].pose;
    pose = {angles[3 * row], angles[3 * row + 1], angles[3 * row + 2], pose.origin_x_angstrom,
            pose.origin_y_angstrom};
  }
  return given;
}

absl::Status Intake(const LandscapeOptions& options, TaskContext& context) {
  if (options.from().empty() != options.to().empty()) {
    return absl::InvalidArgumentError("--from and --to go together");
  }
  if (int64_t{options.from_size()} * options.to_size() > kMaxPaths) {
    return absl::InvalidArgumentError(absl::StrCat("A job takes at most ", kMaxPaths, " paths"));
  }
  THAW_ASSIGN_OR_RETURN(const Given given, ReadGiven(options, context));
  THAW_RETURN_IF_ERROR(RequireModel(options.coordinates(), given.embedding, context));
  if (options.clusters() > given.embedding.size()) {
    return io::BadInput(options.coordinates(), "has fewer usable rows than --clusters");
  }
  if (given.set) {
    for (const std::string& note : given.set->notes) context.Warn(note);
  }
  context.Fork({}, Task(kSurveyTask, options));
  return absl::OkStatus();
}

absl::StatusOr<Task> VolumesOf(const Survey& survey, const Embedding& embedding,
                               const LandscapeOptions& options, particles::ParticleSet set) {
  const int volumes = survey.volume_points.size();
  const int fitting = std::cbrt(kOnePassBytes / 16 / volumes) / kPadding;
  const int size =
      std::min(set.box_pixels,
               options.has_box() ? options.box() : std::max(kLeastAutomaticBox, fitting / 8 * 8));
  if (volumes > kMaxVolumes || 4 * std::pow(size, 3) * volumes > kMaxVolumeBytes) {
    return absl::InvalidArgumentError(absl::StrCat(
        volumes, " volumes of ", size, " voxels a side are too many: a job takes ", kMaxVolumes,
        ", and 4 GB. Lower --box or --path-volumes, or ask for fewer paths"));
  }
  // No further than thaw subspace does, with which it then shares the cached images.
  particles::Crop(std::max(size, kLeastCrop), set);
  reconstruct::VolumeRequest request{.settings = {.size = size, .padding = kPadding},
                                     .contrast = embedding.contrast};
  request.volumes.resize(volumes);
  const int members = options.has_volume_particles() ? options.volume_particles()
                                                     : 2 * std::pow(embedding.size(), 2.0 / 3);
  const RegressionKernel kernel(embedding, survey.density);
#pragma omp parallel for schedule(dynamic)
  for (int v = 0; v < volumes; ++v) {
    for (const auto& [row, weight] : kernel.Weights(survey.volume_points[v], members)) {
      request.volumes[v].push_back({row, weight});
    }
  }
  return reconstruct::VolumesTask(options.particle_input(), set, request);
}

absl::Status RunSurvey(const LandscapeOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(Given given, ReadGiven(options, context));
  const Embedding& embedding = given.embedding;
  THAW_ASSIGN_OR_RETURN(const Survey survey, SurveyOf(embedding, options, [&](double share) {
                          return context.Progress(share, 1);
                        }));
  THAW_RETURN_IF_ERROR(
      WriteNodes(options.coordinates(), survey, embedding, options.nodes(), context));
  std::vector<Task> children;
  std::vector<std::string> labels;
  if (given.set) {
    labels = particles::ProvenanceLabels(
        given.set->table, std::vector<int64_t>(embedding.rows.begin(), embedding.rows.end()));
    THAW_ASSIGN_OR_RETURN(Task volumes,
                          VolumesOf(survey, embedding, options, *std::move(given.set)));
    children.push_back(std::move(volumes));
  }
  context.Fork(std::move(children),
               Task(kWriteTask, options, {{"survey", Pack(survey)}, {"labels", Pack(labels)}}));
  return absl::OkStatus();
}

absl::Status Write(const LandscapeOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Survey survey, Unpack<Survey>(context.arguments(), "survey"));
  THAW_ASSIGN_OR_RETURN(const auto labels,
                        Unpack<std::vector<std::string>>(context.arguments(), "labels"));
  std::vector<VolumeResult> volumes;
  for (const Blobs& child : context.children()) {
    THAW_ASSIGN_OR_RETURN(const reconstruct::Findings findings, reconstruct::ReadFindings(child));
    THAW_RETURN_IF_ERROR(reconstruct::NoteBlankImages(
        findings, options.particle_input().particles(), survey.input_rows, context));
    for (size_t v = 0; v < survey.volume_points.size(); ++v) {
      THAW_ASSIGN_OR_RETURN(const Reconstruction made, reconstruct::ReadVolume(child, v));
      THAW_ASSIGN_OR_RETURN(report::Gallery::Item slices, report::Slices(made.map, ""));
      std::string bytes = io::EncodeMrcMap(made.map);
      io::SetMrcLabels(labels, bytes);
      volumes.push_back({Blob(std::move(bytes)),
                         made.map.size * made.map.voxel_angstrom / ResolutionShell(made.fsc),
                         std::move(slices)});
    }
  }
  WriteResults(survey, volumes, context);
  return absl::OkStatus();
}

}  // namespace

void RegisterLandscape(Registry& registry) {
  registry.Add({.name = "landscape", .stage = "Reading inputs", .intake = true}, Intake);
  registry.Add({.name = kSurveyTask, .stage = "Finding states and paths"}, RunSurvey);
  registry.Add({.name = kWriteTask, .stage = "Writing results"}, Write);
}

}  // namespace thaw::landscape
