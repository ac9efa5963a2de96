#pragma once

#include <optional>

#include "worker/stages/refine/state.h"

namespace thaw::refine {

struct Results {
  Plan plan;
  State state;
  Alignments alignments;
  Reconstruction maps;
  std::optional<Volume> restored;
  double disc_angstrom = 0;
};

absl::Status Publish(const Results& results, const particles::ParticleSet& set,
                     TaskContext& context);

}  // namespace thaw::refine
