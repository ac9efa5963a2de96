#pragma once

// Refits the mean profiles to the vesicles of one micrograph, by linear least squares. That takes
// up the bilayer's thickness, errors in the CTF and, where none is given, the CTF itself.

#include <span>

#include "worker/stages/subtraction/canvas.h"

namespace thaw::subtraction {

// Whether a vesicle is clean enough to learn from: mostly seen, well fitted and not one of a nest.
std::vector<bool> Exemplary(std::span<const Vesicle> vesicles);

// The canvas must be free of the vesicles. The prior is centred on `prior`'s mean.
Matrix RefitMean(Canvas& canvas, std::span<const Vesicle> vesicles, const VesicleModel& prior);

}  // namespace thaw::subtraction
