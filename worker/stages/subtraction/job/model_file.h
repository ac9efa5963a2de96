#pragma once

// vesicle_model.json, which `--trained` reads. docs/vesicles.md describes it.

#include <string>

#include "absl/status/statusor.h"
#include "worker/io/file.h"
#include "worker/stages/subtraction/model.h"

namespace thaw::subtraction {

std::string EncodeModel(const VesicleModel& model);
absl::StatusOr<VesicleModel> ReadModel(const io::FileHandle& file);

}  // namespace thaw::subtraction
