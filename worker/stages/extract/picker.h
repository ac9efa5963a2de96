#pragma once

// Finds particles, and the vesicles that they belong to.

#include <span>
#include <vector>

#include "worker/stages/extract/payloads.h"

namespace thaw::extract {

struct PickerSettings {
  double diameter_angstrom = 0;
  double threshold = 0;
  int sign = -1;  // Of protein.
};

// The peaks of a matched filter for a round lump, the strongest first. None lies nearer than 0.8
// diameters to a stronger one, or than half a diameter to the micrograph's edge.
absl::StatusOr<std::vector<Found>> PickLumps(const Planes& planes, const Plane& micrograph,
                                             const micrographs::Entry& entry,
                                             const PickerSettings& settings);

// Gives a particle the likeliest of the vesicles that it could touch, if there is one.
void TieToVesicle(std::span<const subtraction::Vesicle> vesicles, double pixel_angstrom,
                  double diameter_angstrom, Found& particle);

}  // namespace thaw::extract
