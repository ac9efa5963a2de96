#pragma once

#include <span>

#include "worker/stages/classify/model.h"

namespace thaw::classify {

// Numbers the classes from 1, the largest first. `assignments` is by row.
absl::Status Publish(const Plan& plan, const Model& model, const particles::ParticleSet& set,
                     std::span<const Assignment> assignments, TaskContext& context);

}  // namespace thaw::classify
