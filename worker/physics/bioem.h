#pragma once

// BioEM's marginal likelihood of an image given one template (Cossio and Hummer, 2013). The image
// is the template times a scale, plus an offset and white Gaussian noise. Scale and offset are
// integrated out under flat priors, and the noise level by a saddle point. Over N pixels, with the
// means removed from the image Y and the template X,
//
//   log L = −(N − 3)/2 · log(ΣY² − (ΣXY)² / ΣX²) − ½ log(N ΣX²) + terms in N alone.
//
// Taken as written, it loses up to half a nat in single precision. So it is split into a part that
// depends on the template, which is small and has no cancellation, and one that does not.

#include <cmath>

#include "worker/physics/host_device.h"

namespace thaw {

// The part that depends on the template. `correlation` is ΣXY, and the powers are ΣX² and ΣY².
template <class Real>
THAW_HOST_DEVICE Real BioemLogFit(Real correlation, Real template_power, Real image_power,
                                  Real pixels) {
  const Real explained = correlation / template_power * correlation / image_power;
  return -((pixels - 3) * std::log1p(-explained) + std::log(template_power)) / 2;
}

// The rest, which is the same for every pose and model.
THAW_HOST_DEVICE inline double BioemLogBaseline(double image_power, double pixels) {
  return -(pixels - 3) / 2 * std::log(image_power) + (pixels / 2 - 2) * std::log(pixels - 2) +
         std::log(kPi / pixels) / 2 + (1 - pixels / 2) * (1 + std::log(2 * kPi));
}

}  // namespace thaw
