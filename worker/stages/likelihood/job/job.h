#pragma once

// `thaw likelihood`: intake → a check of every pixel → calibration → shards → merge. For a stage
// that continues from the job, it outputs kMatrixName and kHandoverName (io/report/handover.h).

#include "worker/stages/stage.h"

namespace thaw::likelihood {

// Given this argument, the intake refuses models that are out of order. Otherwise it warns.
inline constexpr const char* kPathArgument = "path";

// A packed models::ModelSet, which the intake then takes in place of the options' models. The job
// also outputs its "plan" and "calibration", with which more "likelihood.score" tasks can follow.
inline constexpr const char* kModelsArgument = "models";

// With that, the packed Plan of a larger set for which those models stand. The job takes its focus,
// and a dry run knows that more searches follow.
inline constexpr const char* kWholePlanArgument = "all";

void RegisterLikelihood(Registry& registry);

}  // namespace thaw::likelihood
