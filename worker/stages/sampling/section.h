#pragma once

// The sampler's part of report.html.

#include <cstdint>
#include <span>
#include <string>

#include "worker/io/report/report.h"
#include "worker/stages/sampling/checks.h"
#include "worker/stages/sampling/energy_unit.h"
#include "worker/stages/sampling/landscape.h"
#include "worker/stages/sampling/sampler.h"

namespace thaw::sampling {

inline constexpr const char* kPathTitle = "Position on the path, s";

// Such as "1.52 kT (1.31 to 1.75)". The unit carries its own leading space, if any.
std::string FormatEstimate(const Estimate& estimate, int decimals, const char* unit = "",
                           double factor = 1);
std::string FormatEnergy(const Estimate& energy_kt, const EnergyUnit& unit);

// `model_names` has one name for each node, or none.
report::Section ProfileSection(const Sample& sample, const Landscape& landscape, int64_t particles,
                               const EnergyUnit& unit, std::span<const std::string> model_names,
                               std::span<const std::string> warnings);

report::Section ChecksSection(const Landscape& landscape, const Checks& checks,
                              const EnergyUnit& unit);

// The part that holds for any set of nodes: the diagnostics, two traces and the prior's scales.
report::Section ChainsSection(const Sample& sample, int deepest_node);
report::Section ConvergenceSection(const Sample& sample, const Landscape& landscape);

}  // namespace thaw::sampling
