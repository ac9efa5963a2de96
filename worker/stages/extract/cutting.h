#pragma once

#include <span>
#include <vector>

#include "worker/stages/extract/payloads.h"

namespace thaw::extract {

// Images one after another, with protein bright.
struct Stacks {
  std::vector<float> images, twins;
};

// Each image has mean 0 and deviation 1 outside a circle of 0.75 boxes. Its twin, if `unsubtracted`
// is not null, gets the same offset and scale, so the two differ by the membrane alone. Pixels that
// are not finite, or lie beyond the micrograph, take the mean of the others.
Stacks CutOut(const Plane& micrograph, const Plane* unsubtracted, std::span<const Found> particles,
              const Plan& plan);

}  // namespace thaw::extract
