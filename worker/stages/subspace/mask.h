#pragma once

// A user's mask over the images' box.

#include <string>

#include "worker/physics/volume.h"
#include "worker/stages/inputs.h"

namespace thaw::subspace {

inline constexpr double kLeastMaskShare = 2e-4;  // A dozen voxels of a small frame.

double ShareOfBox(const Volume& mask);

// On `size` voxels of `pixel_angstrom`. `box_pixels` is the images' box before they were cropped.
absl::StatusOr<Volume> ReadMask(const Inputs& inputs, const std::string& name, int size,
                                double pixel_angstrom, int box_pixels);

}  // namespace thaw::subspace
