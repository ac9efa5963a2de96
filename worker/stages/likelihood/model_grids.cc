#include "worker/stages/likelihood/model_grids.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "proto/status_macros.h"
#include "worker/compute/parallel.h"
#include "worker/compute/search/tolerances.h"
#include "worker/compute/spectrum.h"
#include "worker/imaging/frequency_lattice.h"
#include "worker/imaging/symmetry.h"
#include "worker/stages/likelihood/likeness.h"

namespace thaw::likelihood {
namespace {

// What the threads that load and transform models may use between them.
constexpr double kWorkspaceBytes = 1e9;
constexpr double kKeptBodyBytes = 2e8;
// The share of the background's squared density that may be cut off with its noisy fringe.
constexpr double kNeglectedBackground = 0.01;

// The share of a model's detail that may differ from its symmetry mates.
constexpr double kLargestAsymmetry = 0.02;

// Part `index` of `count` items cut evenly starts here.
int PartStart(int index, int parts, int count) { return int64_t{index} * count / parts; }

Vector3 MeanCentre(std::span<const BodyShape> shapes) {
  Vector3 mean;
  for (const BodyShape& shape : shapes) {
    mean.x += shape.centre_angstrom.x / shapes.size();
    mean.y += shape.centre_angstrom.y / shapes.size();
    mean.z += shape.centre_angstrom.z / shapes.size();
  }
  return mean;
}

// Per lane, the largest share of power by which a view differs from a symmetry mate. Power is
// weighted by k², or the overall shape would hide the detail.
Lanes Asymmetry(const Projector& projector, const FrequencyLattice& lattice,
                std::span<const Rotation> group) {
  const Rotation view = RotationOf({25, 50, 0});
  const SliceValues original = projector.Cut(lattice.frequencies, lattice.chunks(), view);
  Lanes largest{};
  for (const Rotation& rotation : group.subspan(1)) {
    const SliceValues mate = projector.Cut(lattice.frequencies, lattice.chunks(), view * rotation);
    for (int lane = 0; lane < kLanes; ++lane) {
      double difference = 0;
      double power = 1e-300;
      for (size_t i = 0; i < lattice.points.size(); ++i) {
        const auto [x, y] = lattice.points[i];
        const std::complex<double> a(original.real[i][lane], original.imaginary[i][lane]);
        const std::complex<double> b(mate.real[i][lane], mate.imaginary[i][lane]);
        difference += (x * x + y * y) * std::norm(a - b);
        power += (x * x + y * y) * (std::norm(a) + std::norm(b));
      }
      largest[lane] = std::max<float>(largest[lane], difference / power);
    }
  }
  return largest;
}

// The whole voxels nearest to the fit's origin.
std::array<int, 3> MoveOf(const ModelFit& fit, double voxel_angstrom) {
  const auto voxels = [&](float length) {
    return static_cast<int>(std::lround(length / voxel_angstrom));
  };
  return {voxels(fit.origin_angstrom.x), voxels(fit.origin_angstrom.y),
          voxels(fit.origin_angstrom.z)};
}

// With that voxel in the middle of a larger cube.
Volume Recentred(Volume body, const std::array<int, 3>& voxel) {
  const int margin = std::max({std::abs(voxel[0]), std::abs(voxel[1]), std::abs(voxel[2])});
  if (margin == 0) return body;
  const int64_t size = body.size + 2 * margin;
  Volume moved{static_cast<int>(size), body.voxel_angstrom, std::vector<float>(size * size * size)};
  for (int64_t z = 0; z < body.size; ++z) {
    for (int y = 0; y < body.size; ++y) {
      std::copy_n(&body.values[(z * body.size + y) * body.size], body.size,
                  &moved.values[((z + margin - voxel[2]) * size + y + margin - voxel[1]) * size +
                                margin - voxel[0]]);
    }
  }
  return moved;
}

Volume MovedBody(const Volume& map, const BodyShape& given, const ModelFit& fit) {
  return Recentred(CutOutBody(map, given.solvent_level, given.radius_angstrom),
                   MoveOf(fit, map.voxel_angstrom));
}

absl::StatusOr<Volume> LoadScaled(const Models& models, const ModelFit& fit, int model) {
  THAW_ASSIGN_OR_RETURN(Volume map, models.load(model));
  map.voxel_angstrom *= fit.scale;
  return map;
}

// The body with the rest of its move and its filter, plus the background.
AlignedVector<std::complex<float>> FittedTransform(const Survey& survey, const Volume& body,
                                                   const BodyFilter& filter,
                                                   const TransformLattice& lattice) {
  const auto [x, y, z] = MoveOf(survey.fit, body.voxel_angstrom);
  TransformLattice own = lattice;
  own.origin_angstrom =
      lattice.origin_angstrom + survey.fit.origin_angstrom -
      Vector3{static_cast<float>(x), static_cast<float>(y), static_cast<float>(z)} *
          body.voxel_angstrom;
  AlignedVector<std::complex<float>> values = Transform(body, own);
  const int radius = lattice.radius[0];
  if (!filter.changes_nothing()) {
    constexpr int kSteps = 16;  // Per point of the lattice.
    std::vector<float> gain(2 * kSteps * radius + 1);
    for (size_t i = 0; i < gain.size(); ++i)
      gain[i] = filter((i + 0.5) / kSteps / lattice.period_angstrom);
    ForEachPoint(radius,
                 [&](size_t i, float from_origin) { values[i] *= gain[from_origin * kSteps]; });
  }
  if (survey.background.size > 0) {
    const float nyquist = lattice.period_angstrom / (2 * survey.background.voxel_angstrom);
    const auto added = Transform(survey.background, lattice);
    ForEachPoint(radius, [&](size_t i, float from_origin) {
      if (from_origin < nyquist) values[i] += added[i];
    });
  }
  return values;
}

}  // namespace

BodyFilter::BodyFilter(const ModelFit& fit, const Volume& body) : fit_(fit) {
  if (fit.common_power.empty()) return;
  gain_ = GainOnto(fit.common_power, body, fit.power_period_angstrom * fit.scale);
}

double BodyFilter::operator()(double k_per_angstrom) const {
  const double solvent = ModelFit::SolventGain(fit_.solvent, k_per_angstrom);
  if (gain_.empty()) return solvent;
  // Beyond its last shell, the gain goes on falling as a B-factor's would.
  const double shell = k_per_angstrom * fit_.power_period_angstrom * fit_.scale;
  const double beyond = std::max(1.0, shell / (gain_.size() - 1.0));
  return solvent * std::pow(InterpolateShells(gain_, shell), beyond * beyond);
}

int ModelThreads(const Settings& settings, double extra_bytes) {
  const double map_bytes = 2 * sizeof(float) * std::pow(settings.box_pixels, 3);
  return std::clamp(kWorkspaceBytes / (map_bytes + extra_bytes), 1.0, 1024.0);
}

absl::StatusOr<Survey> SurveyModels(const Settings& settings, const Models& models,
                                    const ModelFit& fit) {
  const double box_angstrom = settings.box_pixels * settings.pixel_angstrom;
  const size_t count = models.names.size();
  const double neglected = search::Tolerances(settings.effort).neglected_density;
  Survey survey{fit, std::vector<BodyShape>(count), std::vector<BodyShape>(count),
                std::vector<std::shared_ptr<const Volume>>(count)};
  const auto measure = [&](int model) -> absl::Status {
    THAW_ASSIGN_OR_RETURN(const Volume map, LoadScaled(models, fit, model));
    BodyShape shape = MeasureBody(map, neglected);
    if (shape.radius_angstrom == 0) {
      return absl::InvalidArgumentError(models.names[model] + ": the model has no density");
    }
    if (shape.solid_radius_angstrom > fit.scale * box_angstrom / 2) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s: the model is larger than the particles' box: it reaches %.0f Å from its centre, and "
          "the box only %.0f Å (%d pixels of %g Å); check both pixel sizes",
          models.names[model], shape.solid_radius_angstrom, box_angstrom / 2, settings.box_pixels,
          settings.pixel_angstrom));
    }
    const bool moves = MoveOf(fit, map.voxel_angstrom) != std::array{0, 0, 0};
    if (!moves) shape.radius_angstrom = std::min(shape.radius_angstrom, box_angstrom / 2);
    survey.given_shapes[model] = shape;
    Volume body = MovedBody(map, shape, fit);
    if (moves) {
      shape = MeasureBody(body, neglected);
      shape.radius_angstrom = std::min(shape.radius_angstrom, box_angstrom / 2);
      body = CutOutBody(body, 0, shape.radius_angstrom);
    }
    survey.shapes[model] = shape;
    if (count * body.values.size() * sizeof(float) < kKeptBodyBytes) {
      survey.bodies[model] = std::make_shared<const Volume>(std::move(body));
    }
    return absl::OkStatus();
  };
  THAW_RETURN_IF_ERROR(ParallelFor(survey.shapes.size(), measure, ModelThreads(settings)));

  double background_radius = 0;
  if (!fit.background.empty()) {
    const Volume whole{ModelFit::kBackgroundVoxels, box_angstrom / ModelFit::kBackgroundVoxels,
                       fit.background};
    const BodyShape shape = MeasureBody(whole, kNeglectedBackground);
    background_radius = std::min(shape.radius_angstrom, box_angstrom / 2);
    survey.background = CutOutBody(whole, shape.solvent_level, background_radius);
  }
  const Vector3 mean = MeanCentre(survey.shapes);
  const int last_shell = (settings.box_pixels - 1) / 2;
  double band = last_shell / box_angstrom;
  for (const BodyShape& shape : survey.shapes) {
    const Vector3& centre = shape.centre_angstrom;
    const double move = std::hypot(centre.x - mean.x, centre.y - mean.y, centre.z - mean.z);
    survey.radius_angstrom =
        std::max(survey.radius_angstrom, std::max(shape.radius_angstrom, background_radius) + move);
    survey.lever_angstrom = std::max(survey.lever_angstrom, shape.lever_angstrom);
    band = std::min(band, 0.5 / shape.voxel_angstrom);
  }
  // A window of a few pixels would hold too few frequencies to search with.
  survey.radius_angstrom = std::max(survey.radius_angstrom, 2 / band);
  while (Projector::Bytes(survey.ExtentFor(band)) > settings.template_bytes) band *= 0.99;
  survey.highest_band_per_angstrom = band;
  survey.spare_bytes = std::min<double>(search::Tolerances(settings.effort).spare_grid_bytes,
                                        settings.template_bytes / 8);
  return survey;
}

absl::StatusOr<std::shared_ptr<const Volume>> LoadBody(const Models& models, const Survey& survey,
                                                       int model) {
  if (survey.bodies[model] != nullptr) return survey.bodies[model];
  THAW_ASSIGN_OR_RETURN(const Volume map, LoadScaled(models, survey.fit, model));
  return std::make_shared<const Volume>(
      CutOutBody(MovedBody(map, survey.given_shapes[model], survey.fit), 0,
                 survey.shapes[model].radius_angstrom));
}

absl::StatusOr<std::vector<ModelBlock>> BuildBlocks(const Settings& settings, const Models& models,
                                                    const Survey& survey,
                                                    std::span<const int> listed,
                                                    double band_per_angstrom) {
  THAW_ASSIGN_OR_RETURN(const std::vector<Rotation> group, PointGroup(settings.symmetry));
  const int count = listed.size();
  const int block_count = (count + kLanes - 1) / kLanes;
  std::vector<ModelBlock> blocks;
  for (int index = 0; index < block_count; ++index) {
    const int first = PartStart(index, block_count, count);
    blocks.push_back({.first_model = first,
                      .model_count = PartStart(index + 1, block_count, count) - first,
                      .projector = Projector(survey.ExtentFor(band_per_angstrom))});
    ModelBlock& block = blocks.back();
    std::vector<BodyShape> shapes;
    for (const int model : listed.subspan(first, block.model_count)) {
      shapes.push_back(survey.shapes[model]);
    }
    const Vector3 mean = MeanCentre(shapes);
    const auto transform = [&](int lane) -> absl::Status {
      const Vector3& centre = shapes[lane].centre_angstrom;
      const Vector3 offset{centre.x - mean.x, centre.y - mean.y, centre.z - mean.z};
      block.offsets.x[lane] = offset.x;
      block.offsets.y[lane] = offset.y;
      block.offsets.z[lane] = offset.z;
      THAW_ASSIGN_OR_RETURN(const auto body, LoadBody(models, survey, listed[first + lane]));
      const BodyFilter filter(survey.fit, *body);
      block.projector.SetModel(lane, offset, [&](const TransformLattice& lattice) {
        return FittedTransform(survey, *body, filter, lattice);
      });
      return absl::OkStatus();
    };
    const double workspace = Projector::Bytes(survey.ExtentFor(band_per_angstrom)) / 3;
    THAW_RETURN_IF_ERROR(
        ParallelFor(block.model_count, transform, ModelThreads(settings, workspace)));

    const double diameter = 2 * survey.radius_angstrom;
    const auto lattice =
        FrequencyLattice::Square(diameter, std::min(band_per_angstrom, 16 / diameter));
    const Lanes asymmetry = Asymmetry(block.projector, lattice, group);
    for (int lane = 0; lane < block.model_count; ++lane) {
      if (asymmetry[lane] <= kLargestAsymmetry) continue;
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s: the model does not have %s symmetry about RELION's axes (%.0f%% of its detail "
          "differs between mates); leave the symmetry out, or align the model",
          models.names[listed[first + lane]], settings.symmetry, 100 * asymmetry[lane]));
    }
  }
  return blocks;
}

std::vector<std::vector<int>> PlanTiles(const Survey& survey, double band_per_angstrom,
                                        double memory_bytes) {
  const int count = survey.shapes.size();
  const double blocks = memory_bytes / Projector::Bytes(survey.ExtentFor(band_per_angstrom));
  const int capacity = kLanes * static_cast<int>(std::clamp<double>(blocks, 1, count));
  std::vector<std::vector<int>> tiles((count + capacity - 1) / capacity);
  for (size_t tile = 0; tile < tiles.size(); ++tile) {
    const int end = PartStart(tile + 1, tiles.size(), count);
    for (int model = PartStart(tile, tiles.size(), count); model < end; ++model) {
      tiles[tile].push_back(model);
    }
  }
  return tiles;
}

}  // namespace thaw::likelihood
