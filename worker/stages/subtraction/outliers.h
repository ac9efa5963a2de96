#pragma once

#include "worker/stages/subtraction/canvas.h"

namespace thaw::subtraction {

// Weights from near 0 to 1 for a vesicle's residual along its rays. They are low on and around any
// compact lump, such as a protein, ice or a neighbour not yet found, so that no fit bends to absorb
// it. What runs all around the ring is the membrane's own misfit, and keeps its weight.
Matrix OutlierWeights(const Polar& residual, const WallGrid& grid);

}  // namespace thaw::subtraction
