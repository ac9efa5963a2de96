#pragma once

// Merges the exposures of one field of view: first the frames at each defocus, then the two sums.
// worker/physics/merged_ctf.h has the weights. Frames are read twice and never held whole.

#include <span>
#include <string>
#include <vector>

#include "worker/compute/device.h"
#include "worker/physics/merged_ctf.h"
#include "worker/stages/merging/alignment.h"

namespace thaw::merging {

// The frames taken at one defocus.
struct Exposure {
  ReadExposure read;
  DoseSeries series;
  Ctf ctf;           // Needed only for a pair.
  std::string name;  // For messages.
};

struct Merged {
  // On the grid of the first frame, with the mean and the noise of the first exposure's plain sum.
  Plane image;
  MergeRecord record;
  // For each exposure, from the first frame of the first to each of its frames.
  std::vector<std::vector<Placement>> placements;
};

// Takes one exposure, or a focal pair. kInvalidArgument if one is blank, or the two do not match.
absl::StatusOr<Merged> Merge(const Device& device, double pixel_angstrom,
                             std::span<const Exposure> exposures);

}  // namespace thaw::merging
