#pragma once

// Finds the affine maps under which exposures show the same thing. A map takes a pixel of the
// reference to the place of the same specimen in the other exposure.

#include <optional>
#include <vector>

#include "worker/physics/ctf.h"
#include "worker/stages/merging/alignment_images.h"

namespace thaw::merging {

struct Placement {
  AffineMap map;
  double corner_error_pixels = 0;  // One standard deviation.
};

// Aligns each frame to the sum of the others, and gives the maps from the first frame. What the
// data do not tell from noise is smoothed away, so a stiff movie gets plain shifts.
absl::StatusOr<std::vector<Placement>> AlignFrames(const Planes& planes, AlignmentImages images,
                                                   double pixel_angstrom);

// Searches magnifications within 10% and rotations within 2°. Nothing, if the two do not match.
absl::StatusOr<std::optional<Placement>> AlignPair(const Planes& planes, AlignmentImages images,
                                                   double pixel_angstrom, const Ctf& first,
                                                   const Ctf& second);

}  // namespace thaw::merging
