#pragma once

// The rough, discrete search for an outline, which reaches much farther than a gradient does.

#include "worker/stages/subtraction/canvas.h"

namespace thaw::subtraction {

// How dearly the path pays for a slope. A stiff one is misled less, and a supple one can follow
// more.
inline constexpr float kStiff = 0.7F, kSupple = 0.15F;

// Follows the closed path within `reach` Å of the outline along which the canvas best matches a
// membrane of the vesicle's amplitude, and returns the vesicle with its outline fitted to it.
Vesicle Trace(Canvas& canvas, const Vesicle& vesicle, float reach, float stiffness);

}  // namespace thaw::subtraction
