#pragma once

// One step of the fit, from a pass over each half set to a better basis for each.
//
// The gradient of a pass, plus what the basis itself accounts for, is evidence about the regression
// of the particles' true volumes on their estimated coordinates, free of the bias that noise in
// those coordinates would cause. That makes each step a power iteration on the covariance, which
// converges in a few passes where expectation-maximisation needs dozens.
//
// The halves' components are then rotated to match. Those that correlate are filtered by a prior
// learned from both; the rest get a fixed filter, so that noise cannot talk itself into agreement.

#include <array>
#include <cstdint>

#include "worker/stages/subspace/model.h"

namespace thaw::subspace {

Map MeanColumn(const Volume& mean, const Frame& frame);

// The mean, and components that are zero.
Basis MeanBasis(const Frame& frame, const Volume& mean, std::vector<float> noise);

// The mean, and smooth random components.
Basis FirstBasis(const Setting& setting, const Frame& frame, const Volume& mean, int columns,
                 std::vector<float> noise, int half, uint64_t seed);

enum class Outcome { kHalves, kMerged };

Fit Update(const Setting& setting, const Fit& fit, const std::array<PassSums, 2>& sums,
           Outcome outcome);

// The same basis in a frame of another size.
void Resize(Basis& basis, int size);

}  // namespace thaw::subspace
