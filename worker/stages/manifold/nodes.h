#pragma once

// Maps of the shared model along the path, for `thaw free-energy`. Unlike volumes from the raw
// particles, they share their noise and their filter, so none attracts particles by being sharper,
// and those at the ends are not drawn inward.

#include <span>
#include <vector>

#include "worker/physics/volume.h"
#include "worker/stages/manifold/occupancy.h"

namespace thaw::manifold {

// Evenly spaced, from a little before the path to a little beyond it. The model has one set of
// maps, up to `band`. `factor` multiplies them.
std::vector<Volume> NodeMaps(const Model& model, int band, double box_angstrom, double factor,
                             std::span<const Spot> path);

}  // namespace thaw::manifold
