#pragma once

#include "worker/stages/compare/agreement.h"
#include "worker/stages/inputs.h"

namespace thaw {
class CompareOptions;
}

namespace thaw::compare {

// Two or more, with equally many rows, which are NaN where a method placed no particle. A matrix of
// likelihoods gives one coordinate: each particle's expected place along the path of its models.
absl::StatusOr<std::vector<Method>> ReadMethods(const CompareOptions& options,
                                                const Inputs& inputs);

}  // namespace thaw::compare
