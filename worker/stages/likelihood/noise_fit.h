#pragma once

// The noise's power by shell, relative to each image's own level.

#include <span>
#include <vector>

#include "worker/stages/likelihood/examination.h"

namespace thaw::likelihood {

// Averages over particles, then over neighbouring shells, where the logarithm is nearly straight.
std::vector<double> MeanPower(const std::vector<std::vector<double>>& shell_powers);

// From what the projections leave. `present` is the noise under which the findings were made.
std::vector<double> FitNoise(std::span<const Finding> findings, std::span<const double> present);

}  // namespace thaw::likelihood
