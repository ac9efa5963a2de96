#pragma once

#include <limits>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace thaw {

// Calls body(0) … body(count − 1) on all cores, or on `max_threads` of them. After a failure the
// later indices are skipped, and the failure with the lowest index is returned.
absl::Status ParallelFor(int count, absl::FunctionRef<absl::Status(int)> body,
                         int max_threads = std::numeric_limits<int>::max());

}  // namespace thaw
