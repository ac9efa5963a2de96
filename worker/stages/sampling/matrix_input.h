#pragma once

// How a likelihood matrix reaches the task that samples from it.

#include <functional>
#include <string>

#include "worker/io/likelihood_matrix.h"
#include "worker/io/report/handover.h"
#include "worker/stages/stage.h"

namespace thaw {
class SampleOptions;
}

namespace thaw::sampling {

// May refuse the number of models. `source` is what the user named.
using NodeCheck = std::function<absl::Status(const std::string& source, int64_t nodes)>;

// Reads --log-likelihood into the blobs kMatrixName and, if there is one, kHandoverName.
absl::StatusOr<Blobs> ReadMatrixFiles(const SampleOptions& options, const NodeCheck& check,
                                      TaskContext& context);

struct ScoredParticles {
  io::LikelihoodMatrix matrix;
  Handover handover;  // It may be empty.
};

// From those blobs among the task's arguments or, failing that, its first child's outputs. Junk is
// folded into the matrix.
absl::StatusOr<ScoredParticles> TakeMatrix(const TaskContext& context);

}  // namespace thaw::sampling
