#pragma once

// Convergence diagnostics of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), equal to
// ArviZ's rhat(), ess(method="bulk") and ess(method="tail").

#include <span>
#include <vector>

#include "worker/stages/sampling/draws.h"

namespace thaw::sampling {

struct Diagnostics {
  double rhat = 0;  // Rank-normalised and split; the larger of the plain and the folded.
  double bulk_ess = 0;
  double tail_ess = 0;  // The smaller of those of the 5% and 95% quantiles.
};

// One for each quantity. Chains need at least eight draws.
std::vector<Diagnostics> Diagnose(const Draws& draws);

// The largest R-hat and the smallest ESS. An R-hat that is NaN counts as infinite.
Diagnostics Worst(std::span<const Diagnostics> diagnostics);

// Interpolates linearly, as NumPy does. Reorders the values.
double Quantile(std::span<double> values, double probability);

}  // namespace thaw::sampling
