#pragma once

// The most memory that this process has had resident.

#include <sys/resource.h>

#include <cstdint>
#include <fstream>

namespace thaw::daemon {

// See proc(5).
inline void ResetPeakBytes() { std::ofstream("/proc/self/clear_refs") << '5'; }

inline int64_t PeakBytes() {
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * int64_t{1024};
}

}  // namespace thaw::daemon
