#pragma once

// From correlations to posterior mass, and sums of mass. Logarithms are natural.

#include <span>

#include "worker/compute/search/team.h"

namespace thaw::cpu {

// Fills in the masses from an orientation on. Returns their largest log-likelihood.
float Weigh(const search::Constants& space, const search::Frontier& frontier,
            int first_orientation);

LogSum LogSumExp(std::span<const Lanes> values);

// Per row, the largest over lanes of min(1, exp(value − reference)).
void LargestShares(std::span<const Lanes> values, const Lanes& reference, float* shares);

// For each value, min(1, exp(value − reference)).
void Shares(std::span<const Lanes> values, float reference, Lanes* shares);

}  // namespace thaw::cpu
