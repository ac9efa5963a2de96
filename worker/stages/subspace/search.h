#pragma once

// Many cheap steps from a random start, on a subset at low resolution that stays in memory.

#include <array>
#include <cstdint>

#include "worker/stages/subspace/pass.h"
#include "worker/stages/subspace/plan.h"
#include "worker/stages/subspace/update.h"

namespace thaw::subspace {

// `mean` has the images' sign. Fills in the coverage of the start's setting.
absl::StatusOr<Fit> SearchSubsets(const std::array<particles::Batch, 2>& subsets,
                                  const Volume& mean, int columns, uint64_t seed, Outcome outcome,
                                  Start& start, const TaskContext& context);

}  // namespace thaw::subspace
