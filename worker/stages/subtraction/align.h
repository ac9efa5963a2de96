#pragma once

// Fits one vesicle to the canvas, which must hold it and, as far as they are known, no others.

#include "worker/stages/subtraction/canvas.h"

namespace thaw::subtraction {

// Refines the outline, amplitude and shading by Levenberg–Marquardt, resampling the canvas along
// the outline at each step, and records how well they fit. Outliers are judged at the start, and
// only if `robust`: a poor start would make the membrane itself look like one.
Vesicle Align(Canvas& canvas, Vesicle vesicle, bool robust, int steps);

// The most probable coordinates in the statistical model, by weighted least squares on the samples
// that are seen. Small and edge-cut vesicles, which say little, stay close to the mean.
void FitComponents(Canvas& canvas, Vesicle& vesicle);

// What a vesicle's residual says about its profiles.
struct Evidence {
  // angles × kKnots: the log-likelihood's gradient by each ray's profile.
  Matrix gradients;
  // By ray: its Hessian is this times WallGrid::gram.
  std::vector<float> weights;
};

// `residual` is the canvas along the vesicle's rays, without the vesicle.
Evidence EvidenceOf(const Polar& residual, const WallGrid& grid);

}  // namespace thaw::subtraction
