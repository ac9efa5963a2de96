#include "worker/stages/models/model_frame.h"

#include <algorithm>
#include <cmath>

#include "gemmi/qcp.hpp"
#include "worker/physics/host_device.h"

namespace thaw::models {
namespace {

constexpr int64_t kLandmarks = 256;
// A hinge motion about a fixed domain moves the centre of mass by less, in radii of gyration.
constexpr double kLargestDrift = 0.3;
// Neighbours on a path differ by less of an overall turn.
constexpr double kLargestTurnDegrees = 20;

double Distance(const Point& a, const Point& b) {
  return std::hypot(a[0] - b[0], a[1] - b[1], a[2] - b[2]);
}

Point PointOf(const Scatterer& scatterer) {
  const auto [x, y, z] = scatterer.position_angstrom;
  return {x, y, z};
}

std::vector<gemmi::Position> Placed(const Outline& outline, const Placement& placement) {
  std::vector<gemmi::Position> positions;
  for (const Point& landmark : outline.landmarks) {
    const auto [x, y, z] = placement(landmark);
    positions.emplace_back(x, y, z);
  }
  return positions;
}

// Sets the rotation that lays `moving` on `fixed`, if it is large and explains most of the misfit.
bool TurnOnto(const std::vector<gemmi::Position>& fixed, const Outline& moving,
              Placement& placement) {
  const std::vector<gemmi::Position> own = Placed(moving, placement);
  const gemmi::SupResult fit =
      gemmi::superpose_positions(fixed.data(), own.data(), own.size(), nullptr);
  double squared_misfit = 0;
  for (size_t i = 0; i < own.size(); ++i) squared_misfit += fixed[i].dist_sq(own[i]) / own.size();
  const gemmi::Mat33& matrix = fit.transform.mat;
  const double cosine = (matrix[0][0] + matrix[1][1] + matrix[2][2] - 1) / 2;
  if (!(cosine < std::cos(Radians(kLargestTurnDegrees)) &&
        2 * fit.rmsd < std::sqrt(squared_misfit))) {
    return false;
  }
  for (int i = 0; i < 3; ++i) placement.rotation[i] = {matrix[i][0], matrix[i][1], matrix[i][2]};
  return true;
}

}  // namespace

Point Placement::operator()(const Point& r) const {
  Point placed{};
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j) placed[i] += rotation[i][j] * (r[j] - centre[j]);
  }
  return placed;
}

std::array<float, 3> RigidMotion::operator()(const std::array<float, 3>& r) const {
  const Point turned = turn({r[0], r[1], r[2]});
  std::array<float, 3> moved;
  std::ranges::transform(turned, shift, moved.begin(), std::plus());
  return moved;
}

RigidMotion Superposition(std::span<const std::array<float, 3>> fixed,
                          std::span<const std::array<float, 3>> moving) {
  const auto positions = [](std::span<const std::array<float, 3>> points) {
    std::vector<gemmi::Position> all(points.size());
    std::ranges::transform(points, all.begin(),
                           [](const auto& r) { return gemmi::Position(r[0], r[1], r[2]); });
    return all;
  };
  const auto [matrix, shift] =
      gemmi::superpose_positions(positions(fixed).data(), positions(moving).data(), fixed.size(),
                                 nullptr)
          .transform;
  RigidMotion motion{.shift = {shift.x, shift.y, shift.z}};
  for (int i = 0; i < 3; ++i) motion.turn.rotation[i] = {matrix[i][0], matrix[i][1], matrix[i][2]};
  return motion;
}

Outline OutlineOf(const ScattererModel& model) {
  std::vector<double> shape_masses;
  shape_masses.reserve(model.shapes.size());
  for (const Shape& shape : model.shapes) shape_masses.push_back(shape.transform(0));
  const auto mass = [&](const Scatterer& one) {
    return std::abs(one.weight * shape_masses[one.shape]);
  };
  double total = 0;
  for (const Scatterer& scatterer : model.scatterers) total += mass(scatterer);
  if (total == 0) return {};

  Outline outline{.count = std::ssize(model.scatterers)};
  for (const Scatterer& scatterer : model.scatterers) {
    for (int i = 0; i < 3; ++i)
      outline.centre[i] += scatterer.position_angstrom[i] * mass(scatterer) / total;
  }
  double variance = 0;
  for (const Scatterer& scatterer : model.scatterers) {
    const double distance = Distance(PointOf(scatterer), outline.centre);
    variance += distance * distance * mass(scatterer) / total;
    outline.outer_radius =
        std::max(outline.outer_radius, distance + model.shapes[scatterer.shape].radius_angstrom);
  }
  outline.gyration_radius = std::sqrt(variance);
  const int64_t landmarks = std::min(kLandmarks, outline.count);
  for (int64_t i = 0; i < landmarks; ++i) {
    outline.landmarks.push_back(PointOf(model.scatterers[i * outline.count / landmarks]));
  }
  return outline;
}

Frame CommonFrame(std::span<const Outline> outlines, bool may_turn, bool known_superposed) {
  Frame frame;
  Point mean{};
  for (const Outline& outline : outlines) {
    frame.placements.push_back({.centre = outline.centre});
    for (int i = 0; i < 3; ++i) mean[i] += outline.centre[i] / outlines.size();
  }
  for (size_t i = 1; may_turn && !known_superposed && i < outlines.size(); ++i) {
    if (outlines[i].count != outlines[i - 1].count || outlines[i].count < 3) continue;
    frame.turned |= TurnOnto(Placed(outlines[i - 1], frame.placements[i - 1]), outlines[i],
                             frame.placements[i]);
  }
  frame.centred_singly =
      frame.turned || std::ranges::any_of(outlines, [&](const Outline& outline) {
        return Distance(outline.centre, mean) > kLargestDrift * outline.gyration_radius;
      });
  if (known_superposed) frame.centred_singly = false;
  if (!frame.centred_singly) frame.placements.assign(outlines.size(), {.centre = mean});
  return frame;
}

}  // namespace thaw::models
