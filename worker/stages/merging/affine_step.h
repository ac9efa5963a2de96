#pragma once

// One Newton step of the six-parameter fit between two images that are nearly aligned.
//
// The correlation's gradient is taken in its antisymmetric form, (a ∇b − b ∇a) / 2, which vanishes
// at the true map whatever the window. The Hessian ∇a ∇bᵀ takes one factor from each image, so
// their noise does not inflate it. The scatter among tiles gives the errors.

#include <array>

#include "worker/compute/planes.h"

namespace thaw::merging {

// The part of a padded plane that holds the image.
struct Extent {
  int width = 0, height = 0;
};

// Displacements in pixels: along x at the centre, its growth toward the right edge and toward the
// bottom edge, and the same three along y.
using Displacement = std::array<double, 6>;

AffineMap MapOf(const Displacement& displacement, const Extent& extent);

struct AffineStep {
  // What to apply before `map`: no longer than a pixel or so, within which a step can be trusted.
  Displacement displacement{};
  Displacement variance{};
  // The mean correlation of the tiles, in standard errors.
  double significance = 0;
};

// `warped` is an image of the same extent, already moved by `map`.
AffineStep StepToward(const Plane& reference, const Plane& warped, const AffineMap& map,
                      const Extent& extent);

}  // namespace thaw::merging
