#pragma once

#include <cstdint>

#include "worker/io/report/handover.h"
#include "worker/stages/sampling/sampler.h"
#include "worker/stages/stage.h"

namespace thaw::sampling {

// Writes the tables, the draws, the report, the summary and the lines for the terminal.
void WriteResults(const Sample& sample, int64_t particles, int64_t particles_left_out,
                  const Handover& handover, TaskContext& context);

}  // namespace thaw::sampling
