// The tasks of `thaw manifold`, in the order in which they run:
//
//   intake → the directions (survey.h) → propagate → the shared model (fit.h) → count → volumes →
//   write
//
// The published preset has no shared model.

#include "worker/stages/manifold/manifold.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "proto/manifold.pb.h"
#include "worker/io/mrc.h"
#include "worker/io/npy.h"
#include "worker/io/report/slices.h"
#include "worker/stages/landscape/neighbours.h"
#include "worker/stages/manifold/fit.h"
#include "worker/stages/manifold/nodes.h"
#include "worker/stages/manifold/results.h"
#include "worker/stages/manifold/survey.h"
#include "worker/stages/particles/output_table.h"
#include "worker/stages/particles/provenance.h"

namespace thaw::manifold {
namespace {

constexpr double kSeedVariance = 0.16;  // Of a movie's places.
constexpr int kFewestCounted = 20;
// The back-projector reads the particles once if its grids, of 16 bytes a padded voxel, fit this.
constexpr double kOnePassBytes = 2.4e9;
constexpr double kMostVolumeBytes = 4e9;  // The last task holds them all.

bool UsesPublishedPreset(const ManifoldOptions& options) {
  return options.directions().preset() == DirectionOptions::PUBLISHED;
}

absl::StatusOr<std::vector<Advice>> AdviceFor(const ManifoldOptions& options,
                                              const Inputs& inputs) {
  if (!options.has_anchors()) return std::vector<Advice>();
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file, inputs.Open(options.anchors()));
  return ReadAdvice(file, MoviesOf(options.directions()));
}

bool Gives(std::span<const Advice> advice, Advice::Role role) {
  return std::ranges::count(advice, role, &Advice::role) > 0;
}

int LargestVolume(const ManifoldOptions& options) {
  const int fitting = std::cbrt(kOnePassBytes / 16 / options.path_volumes()) / Setting::kPadding;
  return options.has_box() ? options.box() : fitting / 8 * 8;
}

absl::Status Intake(const ManifoldOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const std::vector<Advice> advice, AdviceFor(options, context.inputs()));
  if (options.dims() == 1 && Gives(advice, Advice::kSecond)) {
    return io::BadInput(options.anchors(), "anchors a second coordinate, but --dims is 1");
  }
  THAW_ASSIGN_OR_RETURN(const particles::ParticleSet set,
                        ParticlesOf(options.directions(), context));
  for (const std::string& note : set.notes) context.Warn(note);
  if (4 * std::pow(std::min(LargestVolume(options), set.uncropped_box_pixels), 3) *
          options.path_volumes() >
      kMostVolumeBytes) {
    return absl::InvalidArgumentError(
        "The volumes would take more than 4 GB: lower --box or --path-volumes");
  }
  THAW_ASSIGN_OR_RETURN(Task survey, SurveyTask(options.directions(), set, context.inputs()));
  context.Fork({std::move(survey)}, Task("manifold.propagate", options));
  return absl::OkStatus();
}

// Each direction's places on one scale, drawn toward the middle by how poorly it sees the motion.
std::vector<Seed> SeedsOf(std::span<const Portrait> portraits,
                          std::span<const Labelling> labellings, int64_t rows) {
  std::vector<Seed> seeds(rows);
  for (size_t d = 0; d < portraits.size(); ++d) {
    for (size_t c = 0; c < labellings.size() && labellings[0].labels[d].state >= 0; ++c) {
      const Label& label = labellings[c].labels[d];
      const double strength = portraits[d].movies[label.state / 2].strength;
      const double agreement = label.anchor == Label::kUsers ? 1 : label.agreement;
      const double reliability = std::clamp(agreement * (1 - 1 / strength), 0.01, 0.97);
      for (size_t i = 0; i < portraits[d].rows.size(); ++i) {
        Seed& seed = seeds[portraits[d].rows[i]];
        seed.place[c] = std::sqrt(reliability) * label.PlaceOf(portraits[d], i);
        seed.variances[c] = (1 - reliability) * kSeedVariance;
      }
    }
  }
  return seeds;
}

// The published way: each direction's τ as it is.
Fitted Unfitted(std::span<const Portrait> portraits, std::span<const Labelling> labellings,
                int64_t rows) {
  Fitted fitted{{.lattice = {static_cast<int>(labellings.size())}}, std::vector<Placement>(rows)};
  for (size_t d = 0; d < portraits.size(); ++d) {
    for (size_t i = 0; i < portraits[d].rows.size() && labellings[0].labels[d].state >= 0; ++i) {
      std::array<float, 2> place{};
      for (size_t c = 0; c < labellings.size(); ++c)
        place[c] = labellings[c].labels[d].PlaceOf(portraits[d], i);
      if (std::isnan(place[0] + place[1])) continue;
      fitted.placements[portraits[d].rows[i]] = {
          .best = place, .unbiased = place, .contrast = 1, .fit = 1};
    }
  }
  return fitted;
}

absl::Status RunPropagation(const ManifoldOptions& options, TaskContext& context) {
  const DirectionOptions& own = options.directions();
  const Blobs& outputs = context.children()[0];
  THAW_ASSIGN_OR_RETURN(const auto survey, Unpack<Survey>(outputs, "survey"));
  THAW_ASSIGN_OR_RETURN(const std::vector<Portrait> portraits, ReadPortraits(outputs, survey));
  THAW_ASSIGN_OR_RETURN(const std::vector<Advice> advice, AdviceFor(options, context.inputs()));
  THAW_RETURN_IF_ERROR(CheckDirections(advice, options.anchors(), portraits.size()));
  THAW_ASSIGN_OR_RETURN(particles::ParticleSet set, ParticlesOf(own, context));
  TurnToMates(survey.mates, survey.symmetry.relaxed, set.table);
  const int64_t rows = set.table.rows.size();

  const bool wants_second = options.dims() == 2 || Gives(advice, Advice::kSecond);
  const int dimensions =
      wants_second || (!options.has_dims() && !UsesPublishedPreset(options)) ? 2 : 1;
  const Propagation propagation(
      portraits, Connect(portraits, survey.symmetry.imposed, survey.width_radians, own.seed()),
      advice,
      {.max_product = options.algorithm() == ManifoldOptions::MAX_PRODUCT,
       .damping = options.damping()});
  Propagated propagated{
      .thin_directions = survey.thin_directions,
      .width_degrees = Degrees(survey.width_radians),
      .resolution_angstrom = set.box_pixels * set.pixel_angstrom / survey.view_band,
      .labellings = propagation.Run(dimensions)};
  if (propagated.labellings[0].components == 0) {
    return io::BadInput(set.file, "no direction is left with a usable movie");
  }
  propagated.trials = propagation.Trials(propagated.labellings, options.trials(), own.seed());
  propagated.directions = WriteDirections(portraits, propagated.labellings[0], rows, context);

  Task count("manifold.count", options,
             {{"survey", Pack(survey)}, {"propagated", Pack(propagated)}});
  if (UsesPublishedPreset(options)) {
    count.arguments.Set("fitted", Pack(Unfitted(portraits, propagated.labellings, rows)));
    context.Fork({}, std::move(count));
    return absl::OkStatus();
  }
  FitRequest request{.symmetry = survey.symmetry,
                     .dimensions = dimensions,
                     .seeds = SeedsOf(portraits, propagated.labellings, rows),
                     .junk_share = 1,
                     .keep_second = wants_second,
                     .keep_maps = Gives(advice, Advice::kFirst) || Gives(advice, Advice::kSecond),
                     .seed = own.seed()};
  for (const Portrait& portrait : portraits)
    request.junk_share -= 1.0 * portrait.rows.size() / survey.tried;
  THAW_ASSIGN_OR_RETURN(const Blob setting, outputs.Get("setting"));
  context.Fork({FitTask(own.particle_input(), set, setting, survey.band, request)},
               std::move(count));
  return absl::OkStatus();
}

// From t between ∓1 to coordinates between 0 and 1.
void ToUnitScale(Placement& placement) {
  for (int c = 0; c < 2; ++c) {
    placement.best[c] = (placement.best[c] + 1) / 2;
    placement.unbiased[c] = (placement.unbiased[c] + 1) / 2;
  }
  for (float& value : placement.precision) value *= 4;
  placement.usual_variance /= 4;
}

// The input's table with the coordinates, and with the poses that relaxing the symmetry chose.
std::string TableWith(std::span<const Placement> placements, int dimensions, bool relaxed,
                      const io::ParticleTable& table) {
  std::vector<particles::Column> columns;
  if (relaxed) {
    columns = particles::PoseColumns(table, [&](int64_t row) { return table.rows[row].pose; });
    std::erase_if(columns, [](const particles::Column& column) {
      return column.label.find("Angle") == std::string::npos;
    });
  }
  std::vector<int64_t> rows = particles::AllRows(table);
  std::erase_if(rows, [&](int64_t row) { return std::isnan(placements[row].best[0]); });
  for (int c = 0; c < dimensions; ++c) {
    columns.push_back({absl::StrCat("thawCoordinate", c + 1),
                       [=](int64_t row) { return placements[row].best[c]; }});
  }
  columns.push_back({"thawFit", [=](int64_t row) { return placements[row].fit; }});
  return particles::EncodeStar(table, columns, rows);
}

// For thaw landscape, whose volumes need the poses to which the coordinates refer.
Blob AnglesOf(const io::ParticleTable& table) {
  std::vector<double> angles;
  angles.reserve(3 * table.rows.size());
  for (const auto& row : table.rows) {
    angles.insert(angles.end(),
                  {row.pose.rot_degrees, row.pose.tilt_degrees, row.pose.psi_degrees});
  }
  return Blob(io::EncodeNpy(angles, {std::ssize(table.rows), 3}));
}

void ChooseMembers(const landscape::Embedding& embedding, const Occupancy& occupancy,
                   reconstruct::VolumeRequest& request) {
  const landscape::RegressionKernel kernel(embedding, occupancy.joint);
  const int members = 2 * std::pow(embedding.size(), 2.0 / 3);
  request.volumes.assign(occupancy.nodes.size(), {});
  for (size_t v = 0; v < occupancy.nodes.size(); ++v) {
    const Point& point = occupancy.nodes[v].point;
    for (const auto& [row, weight] : kernel.Weights(
             std::vector<float>(point.begin(), point.begin() + embedding.dimensions()), members)) {
      request.volumes[v].push_back({row, weight});
    }
  }
}

Blob LabelledMap(const Volume& map, std::span<const std::string> labels) {
  std::string bytes = io::EncodeMrcMap(map);
  io::SetMrcLabels(labels, bytes);
  return Blob(std::move(bytes));
}

absl::Status Count(const ManifoldOptions& options, TaskContext& context) {
  const DirectionOptions& own = options.directions();
  Findings findings{.published = UsesPublishedPreset(options)};
  THAW_ASSIGN_OR_RETURN(findings.propagated, Unpack<Propagated>(context.arguments(), "propagated"));
  THAW_ASSIGN_OR_RETURN(const auto survey, Unpack<Survey>(context.arguments(), "survey"));
  THAW_ASSIGN_OR_RETURN(
      auto fitted,
      Unpack<Fitted>(findings.published ? context.arguments() : context.children()[0], "fitted"));
  THAW_ASSIGN_OR_RETURN(particles::ParticleSet set,
                        ParticlesOf(own, context, LargestVolume(options)));
  std::vector<Placement>& placements = fitted.placements;
  std::vector<int32_t> mates(placements.size());
  std::ranges::transform(placements, mates.begin(), &Placement::mate);
  TurnToMates(survey.mates, survey.symmetry.relaxed, set.table);
  TurnToMates(mates, survey.symmetry.relaxed, set.table);

  findings.correlations = fitted.model.correlations;
  findings.signals = fitted.model.signals;
  const bool moves = findings.published || findings.correlations[0] >= kLeastCorrelation;
  findings.dimensions = moves ? fitted.model.lattice.dimensions : 0;
  reconstruct::VolumeRequest request = reconstruct::Consensus(set, {.padding = Setting::kPadding,
                                                                    .symmetry = own.symmetry(),
                                                                    .sign = survey.sign,
                                                                    .unit_noise = true});
  reconstruct::Findings seen;
  for (const int64_t row : particles::AllRows(set.table)) {
    Placement& placement = placements[row];
    if (!findings.published && std::isnan(placement.contrast)) seen.blank_rows.push_back(row);
    if (!moves) placement.best = {NAN, NAN};
    ToUnitScale(placement);
    ++findings.particles;
    findings.placed += !std::isnan(placement.best[0]);
    findings.misfits += placement.fit < 0.5;
  }
  if (!survey.mates.empty()) {
    context.Result("angles.npy", AnglesOf(set.table));
    context.Conclude(absl::StrCat("Relaxed the symmetry ", survey.relaxed_group,
                                  "; particles.star has the poses"));
  }
  THAW_RETURN_IF_ERROR(NoteBlankImages(seen, set.file, findings.particles, context));
  WritePlacements(placements, findings.dimensions, findings.published, context);
  if (moves) {
    const landscape::Embedding embedding =
        CountedParticles(placements, particles::DistinctRows(set.table), findings.dimensions);
    if (embedding.size() < kFewestCounted) {
      return io::BadInput(set.file, "only ", embedding.size(), " particles could be placed");
    }
    context.Result("particles.star", Blob(TableWith(placements, findings.dimensions,
                                                    !survey.mates.empty(), set.table)));
    THAW_ASSIGN_OR_RETURN(findings.occupancy,
                          OccupancyOf(embedding, options.path_volumes(), own.seed()));
    ChooseMembers(embedding, findings.occupancy, request);
    request.contrast.resize(placements.size());
    std::ranges::transform(placements, request.contrast.begin(), &Placement::contrast);
  }
  const std::vector<std::string> labels =
      particles::ProvenanceLabels(set.table, particles::AllRows(set.table));
  if (moves && !findings.published) {
    const std::vector<Volume> nodes =
        NodeMaps(fitted.model, survey.band, set.box_pixels * set.pixel_angstrom,
                 survey.sign / std::pow(set.box_pixels, 3), findings.occupancy.path);
    for (size_t i = 0; i < nodes.size(); ++i) {
      context.Result(absl::StrFormat("nodes/%02d.mrc", i + 1), LabelledMap(nodes[i], labels));
    }
  }
  THAW_ASSIGN_OR_RETURN(Task volumes, reconstruct::VolumesTask(own.particle_input(), set, request));
  context.Fork(
      {std::move(volumes)},
      Task("manifold.write", options, {{"findings", Pack(findings)}, {"labels", Pack(labels)}}));
  return absl::OkStatus();
}

absl::Status Write(const ManifoldOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const auto findings, Unpack<Findings>(context.arguments(), "findings"));
  THAW_ASSIGN_OR_RETURN(const auto labels,
                        Unpack<std::vector<std::string>>(context.arguments(), "labels"));
  std::vector<NodeVolume> volumes(std::max<size_t>(1, findings.occupancy.nodes.size()));
  for (size_t v = 0; v < volumes.size(); ++v) {
    THAW_ASSIGN_OR_RETURN(const Reconstruction made,
                          reconstruct::ReadVolume(context.children()[0], v));
    volumes[v] = {absl::StrFormat("volumes/%02d.mrc", v + 1),
                  made.map.size * made.map.voxel_angstrom / ResolutionShell(made.fsc)};
    THAW_ASSIGN_OR_RETURN(volumes[v].slices, report::Slices(made.map, ""));
    context.Result(volumes[v].file, LabelledMap(made.map, labels));
  }
  WriteFindings(findings, volumes, options.directions().particle_input().particles(), context);
  return absl::OkStatus();
}

}  // namespace

void RegisterManifold(Registry& registry) {
  RegisterSurvey(registry);
  RegisterFit(registry);
  registry.Add({.name = "manifold", .stage = "Reading inputs", .intake = true}, Intake);
  registry.Add({.name = "manifold.propagate", .stage = "Propagating"}, RunPropagation);
  registry.Add({.name = "manifold.count", .stage = "Finding occupancies"}, Count);
  registry.Add({.name = "manifold.write", .stage = "Writing results"}, Write);
}

}  // namespace thaw::manifold
