#pragma once

// Looks for circles. The canvas is correlated with a spherical vesicle of every radius, on coarser
// pixels for larger ones: that is cheaper, and forgives their larger departures from a circle.

#include <vector>

#include "absl/status/statusor.h"
#include "worker/stages/subtraction/canvas.h"

namespace thaw::subtraction {

// The share of an outline that must lie in the micrograph.
inline constexpr float kLeastVisible = 0.12F;

struct RadiusRange {
  float least_angstrom = 0, most_angstrom = 0;
};

// Round vesicles with a rough amplitude and score, the best first. Centres may lie outside the
// micrograph. Many are only circles that touch a real membrane.
absl::StatusOr<std::vector<Vesicle>> FindCircles(const Canvas& canvas, const RadiusRange& radii);

}  // namespace thaw::subtraction
