#pragma once

// Where loaded slices go in a volume: at their table's pose, or spread over draws of a posterior.

#include <span>
#include <vector>

#include "worker/stages/reconstruct/slices.h"

namespace thaw::reconstruct {

struct Placement {
  int image = 0;  // Among Placed::samples, centred for this pose.
  float share = 1;
  Pose pose;
};

struct Placed {
  std::vector<std::vector<Placement>> by_particle;
  AlignedVector<SliceSample> samples;
};

// Takes the slices' samples, and leaves them its old memory.
void PlaceAsStated(Slices& slices, Placed& placed);

// `draws` has a list for each slice. Equal draws become one placement.
void PlaceAtDraws(const Slices& slices, std::span<const std::vector<Pose>> draws,
                  const SliceFrequencies& frequencies, double box_angstrom, Placed& placed);

}  // namespace thaw::reconstruct
