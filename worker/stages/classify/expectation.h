#pragma once

// The expectation step: each particle's posterior over classes, turns and shifts, and its sums.

#include <vector>

#include "worker/stages/classify/model.h"

namespace thaw::classify {

struct Expectation {
  Sums sums;
  std::vector<Assignment> assignments;
};

// A model whose classes have no images deals the particles out among them at random instead.
absl::StatusOr<Expectation> Expect(const Plan& plan, const Model& model, const Shard& shard,
                                   const TaskContext& context);

}  // namespace thaw::classify
