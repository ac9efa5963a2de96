#pragma once

// From correlations to posterior mass, and sums of mass. Logarithms are natural.

#include <span>

#include "worker/compute/lanes.h"
#include "worker/physics/priors.h"

namespace thaw::cpu {

// How far each lane's model was moved when its grid was built, in Å.
struct LaneOffsets {
  Lanes x{}, y{}, z{};
};

// Fills batch.log_mass, with contrast integrated out. Returns the largest log-likelihood, which
// leaves out the priors on pose.
float Weigh(std::span<const ContrastComponent> contrast, const ShiftPrior& shift_prior,
            const LaneOffsets& offsets, PoseBatch& batch);

struct LogSum {
  Lanes total;  // log Σ exp(value); −∞ if there are none.
  Lanes largest;
};

LogSum LogSumExp(std::span<const Lanes> values);

// Per row, the largest over lanes of min(1, exp(value − reference)).
void LargestShares(std::span<const Lanes> values, const Lanes& reference, std::span<float> shares);

// For each value, min(1, exp(value − reference)).
void Shares(std::span<const Lanes> values, float reference, std::span<Lanes> shares);

}  // namespace thaw::cpu
