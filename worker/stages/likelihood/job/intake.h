#pragma once

// Reads the table, every stack's header and every model, and divides the work.

#include <vector>

#include "absl/status/statusor.h"
#include "worker/stages/likelihood/job/payloads.h"
#include "worker/stages/likelihood/job/settings.h"
#include "worker/stages/particles/batch.h"
#include "worker/stages/stage.h"

namespace thaw::likelihood {

// It follows from the input and the options alone.
struct Work {
  Plan plan;
  particles::Batch calibration_subset;
  std::vector<particles::Batch> shards;
  // Those that are scored again without the finer detail, to see whether the answer rests on it.
  std::vector<particles::Batch> coarse_shards;
};

absl::StatusOr<Work> PlanWork(const LikelihoodOptions& options, TaskContext& context);

}  // namespace thaw::likelihood
