#pragma once

// Maximum-likelihood fits of the priors, from each particle's posterior draws under the present
// priors. Reweighting the draws gives a particle's likelihood under any other.

#include <span>
#include <vector>

#include "worker/compute/search/team.h"
#include "worker/physics/priors.h"

namespace thaw::likelihood {

using search::Hypothesis;

using ParticleDraws = std::vector<Hypothesis>;

std::vector<ContrastComponent> FitContrast(std::span<const ParticleDraws> particles,
                                           std::span<const ContrastComponent> present);

// The posterior mean of the contrast, given one hypothesis.
double MeanContrast(const Hypothesis& hypothesis, std::span<const ContrastComponent> mixture);

// The value that the mixture exceeds with probability 1 − share.
double ContrastQuantile(std::span<const ContrastComponent> mixture, double share);

// Draws lie on a lattice, which cannot judge a scale under `smallest_scale_angstrom`.
ShiftPrior FitShifts(std::span<const ParticleDraws> particles, const ShiftPrior& present,
                     double smallest_scale_angstrom);

}  // namespace thaw::likelihood
