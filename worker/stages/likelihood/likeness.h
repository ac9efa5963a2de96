#pragma once

// How the models compare with one another, before any image is seen.

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/stages/likelihood/model_grids.h"

namespace thaw::likelihood {

struct Likeness {
  // From each model to the next, with a mean of 1: the distance between their densities, blurred
  // until it is proportional to the motion.
  std::vector<double> spacing;
  // See ModelFit.
  std::vector<double> common_power;
  double power_period_angstrom = 0;
};

// The survey must have no fit.
absl::StatusOr<Likeness> CompareModels(const Settings& settings, const Models& models,
                                       const Survey& survey);

// The gain, by shell of that period, that takes a body to the common power. Only its fall with
// frequency is matched, and any cut-off: the rest of the difference is the conformation's.
std::vector<double> GainOnto(std::span<const double> common_power, const Volume& body,
                             double period_angstrom);

}  // namespace thaw::likelihood
