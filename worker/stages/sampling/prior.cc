#include "worker/stages/sampling/prior.h"

#include <cmath>
#include <numbers>

namespace thaw::sampling {

Prior PathPrior(const NodeSpacing& spacing) {
  const int nodes = spacing.s.size();
  const int terms = nodes - 1;
  Prior prior{std::vector<double>(nodes), std::vector<double>(terms * nodes),
              std::vector<double>(terms)};
  for (int m = 0; m < nodes; ++m) prior.mean_kt[m] -= spacing.log_width[m];
  for (int j = 0; j < terms; ++j) {
    const double frequency = 2 * terms * std::sin(std::numbers::pi * j / (2 * terms));
    prior.frequencies[j] = frequency;
    for (int m = 0; m < nodes; ++m) {
      const double s = spacing.s[m];
      prior.basis[j * nodes + m] =
          j == 0 ? s - 0.5 : std::numbers::sqrt2 / frequency * std::sin(std::numbers::pi * j * s);
    }
  }
  return prior;
}

}  // namespace thaw::sampling
