#pragma once

// What `thaw inspect` says of STAR and .cs files.

#include <span>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"
#include "worker/io/file.h"

namespace thaw::inspect {

using Json = nlohmann::ordered_json;

absl::StatusOr<Json> DescribeStar(const io::FileHandle& file);
absl::StatusOr<Json> DescribeCs(const io::FileHandle& file,
                                std::span<const io::FileHandle> passthroughs);

}  // namespace thaw::inspect
