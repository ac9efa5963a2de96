#pragma once

#include <cstdint>

#include "worker/io/report/handover.h"
#include "worker/stages/sampling/checks.h"
#include "worker/stages/sampling/energy_unit.h"
#include "worker/stages/sampling/landscape.h"
#include "worker/stages/sampling/sampler.h"
#include "worker/stages/stage.h"

namespace thaw::sampling {

// Writes the tables, the draws, the report, the summary and the lines for the terminal.
void WriteResults(const Sample& sample, const NodeSpacing& spacing, const Checks& checks,
                  int64_t particles, int64_t particles_left_out, const EnergyUnit& unit,
                  const Handover& handover, TaskContext& context);

// These also serve surfaces and ensembles.

// Chains × draws × nodes, with the nodes in this shape.
std::string DrawsNpy(const Draws& draws, std::vector<int64_t> node_shape);
nlohmann::ordered_json ToJson(const Estimate& estimate);
nlohmann::ordered_json SamplingSummary(const Sample& sample, const EnergyUnit& unit);
std::string ConvergenceLine(const Sample& sample);

// The columns "mean,q05,q95" in kcal/mol, each after a comma. Empty without a temperature.
std::string KcalHeader(const EnergyUnit& unit);
std::string KcalCells(const Estimate& energy_kt, const EnergyUnit& unit);

}  // namespace thaw::sampling
