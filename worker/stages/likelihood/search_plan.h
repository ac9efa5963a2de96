#pragma once

// Chooses a search's lattices and builds its coarse templates.

#include <span>

#include "absl/status/statusor.h"
#include "worker/compute/search/plan.h"
#include "worker/stages/likelihood/calibration.h"
#include "worker/stages/likelihood/model_grids.h"

namespace thaw::likelihood {

// The blocks must outlive the plan.
absl::StatusOr<search::Plan> PlanSearch(const Settings& settings, const Calibration& calibration,
                                        const Survey& survey, std::span<const ModelBlock> blocks,
                                        double cache_bytes);

// The band of the first level, unless the molecule is too round for it.
double CoarseBand(const Survey& survey);

}  // namespace thaw::likelihood
