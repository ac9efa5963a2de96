#pragma once

// The outline's parameters as a vector (radius, x, y, a₂, b₂, …), and their prior.

#include <span>
#include <vector>

#include "worker/stages/subtraction/model.h"

namespace thaw::subtraction {

inline constexpr float kSmallestRadiusAngstrom = 30;

// Longer outlines have more orders. A sphere has none.
int ShapeParameters(const Vesicle& vesicle, const VesicleModel& model);

// How far each parameter moves the outline along each ray: angles × `columns`. Columns beyond the
// shape's are 0.
Matrix ShapeJacobian(const Vesicle& vesicle, int angles, int parameters, int columns);

// Twice the negative log prior.
float ShapePenalty(const Vesicle& vesicle, const VesicleModel& model);

// Adds the prior to the normal equations hessian · step = gradient.
void AddShapePrior(const Vesicle& vesicle, const VesicleModel& model, int parameters,
                   Matrix& hessian, Matrix& gradient);

void MoveShape(std::span<const float> step, Vesicle& vesicle);

// Chooses the ring nearest to the radius, unless the present one is nearly as good.
void SnapRing(Vesicle& vesicle);

}  // namespace thaw::subtraction
