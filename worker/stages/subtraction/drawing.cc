#include "worker/stages/subtraction/drawing.h"

#include <algorithm>
#include <cmath>

namespace thaw::subtraction {
namespace {

constexpr float kWallAngstrom = 60;  // The inner leaflet and its first fringe.
constexpr float kFadeAngstrom = 24;

// The rays have all turned into one by the centre, where no angle is defined.
void MeetAtCentre(float core, float first, float step, Matrix& rays) {
  const int count = std::clamp<int>(std::ceil((core - first) / step), 0, rays.columns);
  std::vector<float> mean(count), share(count);
  for (int j = 0; j < count; ++j) share[j] = std::max(0.0F, first + j * step) / core;
  for (int i = 0; i < rays.rows; ++i) {
    const float* ray = rays.row(i);
#pragma omp simd
    for (int j = 0; j < count; ++j) mean[j] += ray[j];
  }
  for (float& sum : mean) sum /= rays.rows;
  for (int i = 0; i < rays.rows; ++i) {
    float* ray = rays.row(i);
#pragma omp simd
    for (int j = 0; j < count; ++j) ray[j] = Blend(mean[j], ray[j], share[j]);
  }
}

}  // namespace

WallMap WallOf(const Vesicle& vesicle) {
  const float radius = vesicle.ring * kKnotAngstrom;
  return {.radius = radius, .wall = std::min(kWallAngstrom, radius / 2)};
}

std::vector<float> SafeOutline(const Vesicle& vesicle, int angles) {
  std::vector<float> outline = Outline(vesicle, angles);
  const float least = 1.1F * WallOf(vesicle).wall;
  for (float& distance : outline) distance = std::max(distance, least);
  return outline;
}

Matrix TraitsOf(const Vesicle& vesicle, int angles) {
  const Matrix& harmonics = Harmonics(angles);
  const std::vector<float> outline = Outline(vesicle, angles);
  Matrix traits = Matrix::Zeros(angles, kTraits);
  for (int i = 0; i < angles; ++i) {
    const float excess = std::clamp(outline[i] / vesicle.radius - 1, -0.25F, 0.25F);
    traits(i, kConstant) = 1;
    traits(i, kSmallness) = 200 / WallOf(vesicle).radius - 1;
    traits(i, kBulge) = std::max(0.0F, excess);
    traits(i, kDent) = std::max(0.0F, -excess);
    traits(i, kCos2) = harmonics(i, 3);
    traits(i, kSin2) = harmonics(i, 4);
  }
  return traits;
}

RayModel::RayModel(const VesicleModel& model, const Matrix& projections, float first, float step)
    : model_(model), first_(first), step_(step) {
  Matrix stack = model.mean;
  stack.rows += model.radial.rows;
  stack.values.insert(stack.values.end(), model.radial.values.begin(), model.radial.values.end());
  profiles_ = stack * projections;
}

Matrix RayModel::Of(const Vesicle& vesicle, int angles) const {
  const Matrix& harmonics = Harmonics(angles);
  const Matrix traits = TraitsOf(vesicle, angles);
  const int radial = model_.radial.rows, count = model_.cores.rows;
  const Matrix coordinates{
      1, count, {vesicle.components.data(), vesicle.components.data() + count}};
  const Matrix by_wave = model_.angular.Transposed() *
                         (coordinates * model_.cores).Reshaped(model_.angular.rows, radial);
  const std::vector<float> shading = Shading(vesicle, angles);
  Matrix shares = Matrix::Zeros(angles, profiles_.rows);
  for (int i = 0; i < angles; ++i) {
    float* share = shares.row(i);
    std::copy_n(traits.row(i), kTraits, share);
    for (int wave = 0; wave < by_wave.rows; ++wave) {
      for (int j = 0; j < radial; ++j) share[kTraits + j] += harmonics(i, wave) * by_wave(wave, j);
    }
    for (int j = 0; j < shares.columns; ++j) share[j] *= vesicle.amplitude;
    share[kConstant] += shading[i];
  }
  Matrix rays = shares * profiles_;
  const WallMap map = WallOf(vesicle);
  MeetAtCentre(map.radius - map.wall, first_, step_, rays);
  return rays;
}

Stamp StampOf(const Vesicle& vesicle, const VesicleModel& model, Shells& shells,
              float pixel_angstrom, float factor, float reach) {
  const WallMap map = WallOf(vesicle);
  const int angles = std::clamp(16 * static_cast<int>(map.radius / 48), 64, 256);
  const Matrix rays =
      RayModel(model, shells.Projections(vesicle.ring), 0, kTableStepAngstrom).Of(vesicle, angles);
  const int columns = std::min<int>(rays.columns, (map.radius + reach) / kTableStepAngstrom + 1);
  std::vector<float> window(columns);
  for (int j = 0; j < columns; ++j) {
    window[j] = factor * Taper(j, columns - 1 - kFadeAngstrom / kTableStepAngstrom, columns - 1);
  }

  Stamp stamp{.outline = SafeOutline(vesicle, angles)};
  stamp.outline.push_back(stamp.outline.front());
  for (float& distance : stamp.outline) distance /= pixel_angstrom;
  stamp.table.resize((angles + 1) * columns);
  for (int i = 0; i <= angles; ++i) {
    const float* from = rays.row(i % angles);
    float* to = &stamp.table[i * columns];
#pragma omp simd
    for (int j = 0; j < columns; ++j) to[j] = from[j] * window[j];
  }
  stamp.place = {.x = vesicle.x / pixel_angstrom,
                 .y = vesicle.y / pixel_angstrom,
                 .extent = std::ranges::max(stamp.outline) + reach / pixel_angstrom + 1,
                 .map = {map.radius / pixel_angstrom, map.wall / pixel_angstrom},
                 .columns_per_pixel = pixel_angstrom / kTableStepAngstrom,
                 .angles = angles,
                 .columns = columns};
  return stamp;
}

}  // namespace thaw::subtraction
