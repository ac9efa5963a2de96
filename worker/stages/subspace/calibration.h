#pragma once

// From the merged fit to principal components. Within the span of the mean and the components
// that are signal, the prior is fitted to particles by maximum likelihood: coordinates get zero
// mean and unit variance, and lose their correlation with the contrast.

#include <span>
#include <vector>

#include "worker/stages/subspace/model.h"

namespace thaw::subspace {

struct Components {
  // Its components are orthogonal where they are signal, and in descending order of norm.
  Basis basis;
  std::vector<double> correlations;  // Between the half sets.
  std::vector<double> deviations;    // Each component's root mean square, in a map's units.
  int signal = 0;                    // How many of the first are signal.
};
THAW_FIELDS(Components, basis, correlations, deviations, signal)

// `products` are those of some particles with the fit's one basis. Of the components that are not
// signal, only those among the first `dimensions` are kept.
Components Calibrate(const Setting& setting, Fit fit, std::span<const float> products,
                     int dimensions);

}  // namespace thaw::subspace
