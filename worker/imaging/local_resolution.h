#pragma once

// Local resolution: the correlation of two half maps, band by band, within a Gaussian window.

#include "worker/physics/volume.h"

namespace thaw {

// In Å, for each voxel: where that correlation falls to 0.5. The window's deviation is
// `global_angstrom`, the maps' overall resolution. The result has the halves' grid.
Volume LocalResolution(const Volume& first, const Volume& second, double global_angstrom);

}  // namespace thaw
