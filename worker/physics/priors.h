#pragma once

// The priors that a likelihood integrates over.

#include <cmath>
#include <span>

#include "worker/physics/pose.h"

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

// A view's weight in the asymmetric unit around the first centre; the others are its mates. The
// weights of a view's symmetry mates average to one.
THAW_HOST_DEVICE inline float AsymmetricUnitWeight(std::span<const Vector3> centres,
                                                   float steepness, const Vector3& view) {
  if (centres.size() == 1) return 1;
  float total = 0;
  for (const Vector3& centre : centres) {
    total += std::exp(steepness * (Dot(view, centre) - Dot(view, centres[0])));
  }
  return centres.size() / total;
}

}  // namespace thaw
