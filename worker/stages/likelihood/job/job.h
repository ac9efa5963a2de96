#pragma once

// `thaw likelihood`: intake → a check of every pixel → calibration → shards → merge.

#include "worker/stages/stage.h"

namespace thaw::likelihood {

// For a stage that continues from the job, it outputs its matrix and hand-over under their files'
// names: this one and kHandoverName.
inline constexpr const char* kMatrixName = "log_likelihood.npy";

// Given this argument, the intake refuses models that are out of order. Otherwise it warns.
inline constexpr const char* kPathArgument = "path";

// A packed models::ModelSet, which the intake then takes in place of the options' models. The job
// also outputs its "plan" and "calibration", with which more "likelihood.score" tasks can follow.
inline constexpr const char* kModelsArgument = "models";

void RegisterLikelihood(Registry& registry);

}  // namespace thaw::likelihood
