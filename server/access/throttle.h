#pragma once

// Keeps one user's script from starving the others.

#include <algorithm>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"

namespace thaw::server {

// For each account. Uploads and reads count as open calls, but not towards the rate.
constexpr int kCallsPerSecond = 200;
constexpr int kBurstCalls = 2000;
constexpr int kMaxOpenCalls = 256;

// Thread-safe.
class Throttle {
 public:
  // If it returns OK, Leave must follow.
  absl::Status Enter(const std::string& account, bool counts, absl::Time now = absl::Now()) {
    const absl::MutexLock lock(&mutex_);
    Use& use = uses_[account];
    use.backlog -= kCallsPerSecond * std::max(0.0, absl::ToDoubleSeconds(now - use.updated));
    use.backlog = std::max(use.backlog, 0.0);
    use.updated = now;
    if (use.open >= kMaxOpenCalls) {
      return absl::ResourceExhaustedError(
          absl::StrCat("an account may have ", kMaxOpenCalls, " calls open at a time"));
    }
    if (counts && use.backlog + 1 > kBurstCalls) {
      return absl::ResourceExhaustedError(
          absl::StrCat("an account may make ", kCallsPerSecond, " calls a second; slow down"));
    }
    use.backlog += counts;
    ++use.open;
    return absl::OkStatus();
  }

  void Leave(const std::string& account) {
    const absl::MutexLock lock(&mutex_);
    --uses_[account].open;
  }

 private:
  struct Use {
    double backlog = 0;  // Calls beyond the rate.
    absl::Time updated;
    int open = 0;
  };

  absl::Mutex mutex_;
  std::map<std::string, Use> uses_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace thaw::server
