#include "worker/compute/parallel.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <utility>

namespace thaw {

absl::Status ParallelFor(int count, absl::FunctionRef<absl::Status(int)> body, int max_threads) {
  absl::Status failure;
  std::atomic<int> failed_index = count;
#pragma omp parallel for schedule(dynamic) \
    num_threads(std::clamp(max_threads, 1, omp_get_max_threads()))
  for (int index = 0; index < count; ++index) {
    if (index > failed_index) continue;
    absl::Status status = body(index);
    if (status.ok()) continue;
#pragma omp critical(thaw_parallel_failure)
    if (index < failed_index) {
      failed_index = index;
      failure = std::move(status);
    }
  }
  return failure;
}

}  // namespace thaw
