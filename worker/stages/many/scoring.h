#pragma once

// Gets the likelihood matrix for a command that takes ScoreOptions: from a file, by the likelihood
// job, or, for many models, by that job on landmarks and then as patchwork.h describes.

#include <string>
#include <vector>

#include "worker/stages/stage.h"

namespace thaw {
class ScoreOptions;
}

namespace thaw::many {

// Fork with these, and read the matrix in the continuation with sampling::TakeMatrix.
struct Scoring {
  std::vector<Task> children;
  Blobs arguments;
  int models = 0;
  std::vector<std::string> model_names;  // A bare matrix has none.
};

// For an intake. It refuses bad input, and under two models.
absl::StatusOr<Scoring> PlanScoring(const ScoreOptions& options, TaskContext& context);

void RegisterScoring(Registry& registry);

}  // namespace thaw::many
