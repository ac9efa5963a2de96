#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "worker/compute/cpu/mixture.h"

namespace thaw::sampling {

// log p(particles | G) = Σ_i log Σ_m L_im p_m up to a constant, where p_m ∝ exp(−G_m) and G is in
// kT. Sets the gradient with respect to G, unless that is empty.
inline double ProfileLogLikelihood(const Mixture& mixture, std::span<const double> profile,
                                   std::span<double> gradient) {
  const double lowest = std::ranges::min(profile);
  std::vector<float> weights(profile.size());
  double total = 0;  // Of the weights as rounded, or their rounding would count once per particle.
  for (size_t m = 0; m < profile.size(); ++m) {
    weights[m] = std::max<double>(Mixture::kFloor, std::exp(lowest - profile[m]));
    total += weights[m];
  }
  const double particles = mixture.observations();
  const double sum = mixture.Evaluate(weights, gradient);
  for (size_t m = 0; m < gradient.size(); ++m) {
    gradient[m] = particles * weights[m] / total - gradient[m];
  }
  return sum - particles * std::log(total);
}

}  // namespace thaw::sampling
