#pragma once

// The tables, the summary and the report of a simulation.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "worker/stages/models/model_set.h"
#include "worker/stages/simulate/truth.h"
#include "worker/stages/stage.h"

namespace thaw::simulate {

// The report shows the table's first particles, without noise and with.
inline constexpr int kExampleRows = 8;

struct Example {
  int64_t row = 0;
  std::string clean_png;
  std::string noisy_png;
};
THAW_FIELDS(Example, row, clean_png, noisy_png)

std::string StackName(int stack);

// `stacks` holds each stack's particles, in the order of its images.
void WriteResults(const SimulateOptions& options, const models::ModelSet& models,
                  std::span<const std::vector<Truth>> stacks, std::vector<Example> examples,
                  TaskContext& context);

}  // namespace thaw::simulate
