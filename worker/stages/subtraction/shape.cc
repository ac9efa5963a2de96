#include "worker/stages/subtraction/shape.h"

#include <algorithm>
#include <cmath>

#include "worker/physics/host_device.h"
#include "worker/stages/subtraction/shells.h"

namespace thaw::subtraction {
namespace {

// The prior's variance of aₙ and bₙ, and their sum of squares in that unit.
std::pair<float, float> OrderSpread(const Vesicle& vesicle, const VesicleModel& model, int index) {
  const float scale = model.bulge_scales[index] * vesicle.ring * kKnotAngstrom;
  const float a = vesicle.bulges[2 * index], b = vesicle.bulges[2 * index + 1];
  return {scale * scale, (a * a + b * b) / (scale * scale)};
}

}  // namespace

int ShapeParameters(const Vesicle& vesicle, const VesicleModel& model) {
  return 1 + 2 * (model.spherical ? 1 : std::min(kMaxOrder, 6 + vesicle.ring / 16));
}

Matrix ShapeJacobian(const Vesicle& vesicle, int angles, int parameters, int columns) {
  const Matrix& harmonics = Harmonics(angles);
  const std::vector<float> outline = Outline(vesicle, angles);
  Matrix jacobian = Matrix::Zeros(angles, columns);
  for (int i = 0; i < angles; ++i) {
    std::copy_n(harmonics.row(i), parameters, jacobian.row(i));
    // Moving the centre also slides a sloping outline sideways past the ray.
    const float rise = outline[(i + 1) % angles] - outline[(i + angles - 1) % angles];
    const float slope = rise * angles / (4 * kPi * std::max(outline[i], vesicle.radius / 2));
    jacobian(i, 1) += slope * harmonics(i, 2);
    jacobian(i, 2) -= slope * harmonics(i, 1);
  }
  return jacobian;
}

float ShapePenalty(const Vesicle& vesicle, const VesicleModel& model) {
  float penalty = 0;
  for (int index = 0; index < kMaxOrder - 1; ++index) {
    penalty +=
        (kBulgeFreedom + 2) * std::log1p(OrderSpread(vesicle, model, index).second / kBulgeFreedom);
  }
  return penalty;
}

void AddShapePrior(const Vesicle& vesicle, const VesicleModel& model, int parameters,
                   Matrix& hessian, Matrix& gradient) {
  for (int i = 0; i < 3; ++i) hessian(i, i) += 1e-4F;  // For an outline that is barely seen.
  for (int i = 3; i < parameters; ++i) {
    const auto [variance, squares] = OrderSpread(vesicle, model, (i - 3) / 2);
    const float precision = (kBulgeFreedom + 2) / (kBulgeFreedom + squares) / variance;
    hessian(i, i) += precision;
    gradient(i, 0) -= precision * vesicle.bulges[i - 3];
  }
}

void MoveShape(std::span<const float> step, Vesicle& vesicle) {
  // No one step may leave the neighbourhood in which its linear model was made.
  const float longest = std::abs(std::ranges::max(step, {}, [](float x) { return std::abs(x); }));
  const float share = std::min(1.0F, 0.25F * vesicle.radius / (longest + 1e-6F));
  vesicle.radius = std::max(kSmallestRadiusAngstrom, vesicle.radius + share * step[0]);
  vesicle.x += share * step[1];
  vesicle.y += share * step[2];
  for (size_t i = 3; i < step.size(); ++i) vesicle.bulges[i - 3] += share * step[i];
}

void SnapRing(Vesicle& vesicle) {
  const float knots = vesicle.radius / kKnotAngstrom;
  if (std::abs(knots - vesicle.ring) > 0.75F) vesicle.ring = std::lround(knots);
}

}  // namespace thaw::subtraction
