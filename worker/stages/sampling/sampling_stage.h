#pragma once

// The `sample` command, and the last task of `free-energy`:
//
//   context.Fork({Task("likelihood", options.likelihood())}, Task(kDrawTask, options.sampler()));

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "worker/stages/stage.h"

namespace thaw::sampling {

// Takes SamplerOptions. matrix_input.h says where it finds the matrix.
inline constexpr const char* kDrawTask = "sample.draw";

// Refuses a path that is too short or too long for a profile. `source` is what the user named.
absl::Status CheckNodeCount(const std::string& source, int64_t nodes);

void RegisterSampling(Registry& registry);

}  // namespace thaw::sampling
