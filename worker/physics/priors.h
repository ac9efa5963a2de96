#pragma once

// The priors that a likelihood integrates over, other than the one on orientations.

#include <cmath>

#include "worker/physics/host_device.h"

namespace thaw {

// One Gaussian of the mixture for the factor from template to image.
struct ContrastComponent {
  double weight = 0;
  double mean = 0;
  double sigma = 0;
};

inline constexpr int kContrastComponents = 3;

// An isotropic Student t distribution of the centring error.
struct ShiftPrior {
  double scale_angstrom = 1;
  double degrees_of_freedom = 100;

  // Per Å².
  THAW_HOST_DEVICE double LogDensity(double distance2_angstrom2) const {
    return LogPeak() - Exponent() * std::log1p(distance2_angstrom2 * Curvature());
  }

  // The distance beyond which `tail` of the probability lies.
  THAW_HOST_DEVICE double ReachAngstrom(double tail) const {
    return std::sqrt((std::pow(tail, -2 / degrees_of_freedom) - 1) / Curvature());
  }

  THAW_HOST_DEVICE double LogPeak() const {
    return -std::log(2 * kPi * scale_angstrom * scale_angstrom);
  }
  THAW_HOST_DEVICE double Exponent() const { return degrees_of_freedom / 2 + 1; }
  THAW_HOST_DEVICE double Curvature() const {
    return 1 / (degrees_of_freedom * scale_angstrom * scale_angstrom);
  }
};

}  // namespace thaw
