#pragma once

// The sampler's part of report.html.

#include <cstdint>
#include <span>
#include <string>

#include "worker/io/report/report.h"
#include "worker/stages/sampling/landscape.h"
#include "worker/stages/sampling/sampler.h"

namespace thaw::sampling {

// Such as "1.52 kT (1.31 to 1.75)". The unit carries its own leading space, if any.
std::string FormatEstimate(const Estimate& estimate, int decimals, const char* unit = "",
                           double factor = 1);

// `model_names` has one name for each node, or none.
report::Section ProfileSection(const Sample& sample, const Landscape& landscape, int64_t particles,
                               std::span<const std::string> model_names,
                               std::span<const std::string> warnings);

report::Section ConvergenceSection(const Sample& sample, const Landscape& landscape);

}  // namespace thaw::sampling
