#pragma once

// A membrane protein as it appears once its vesicle has been subtracted.
//
// Subtraction removes a whole bilayer, also where protein has taken the lipid's place. So the
// protein's envelope loses the share of its potential that lipid has at that depth, and the detail
// within the envelope stays.

#include "worker/physics/pose.h"
#include "worker/physics/volume.h"

namespace thaw {

// The bilayer is flat, and its middle is where Dot(normal, r) is `offset_angstrom`. The map's
// solvent must be zero. The result's box is a little larger.
Volume WithoutBilayer(const Volume& map, const Vector3& normal, double offset_angstrom);

}  // namespace thaw
