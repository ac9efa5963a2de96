#pragma once

// With a focus mask, the models differ only inside it. Outside, each is replaced by their mean.

#include <string>

#include "absl/status/statusor.h"
#include "worker/stages/models/model_set.h"

namespace thaw::likelihood {

struct Focus {
  std::string mask_file;      // Empty if there is none.
  models::ModelSet backdrop;  // A few models, whose mean stands for that of all.
};
THAW_FIELDS(Focus, mask_file, backdrop)

// The mask lies as the maps do, about their centres, or else in the coordinates' own frame. Refuses
// one that misses the models.
absl::StatusOr<Focus> PlanFocus(const Inputs& inputs, const std::string& mask_file,
                                const models::ModelSet& set);

absl::StatusOr<models::DensityLoader> OpenFocused(const Inputs& inputs, const models::ModelSet& set,
                                                  const Focus& focus);

}  // namespace thaw::likelihood
