#pragma once

// Runs one task after another on one device.

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "proto/connection.h"
#include "worker/daemon/range_cache.h"
#include "worker/stages/stage.h"

namespace thaw::daemon {

struct Shift {
  const Connection& connection;
  const Registry& registry;
  const Device& device;
  RangeCache& cache;
  api::Worker self;
  std::string fate;  // Of this worker's last process, if that has died.
  absl::Duration idle_limit;
  // Has this process replaced with a fresh one, and so never returns. Any thread may call it.
  std::function<void()> start_afresh;
};

// Returns OK once it has been idle for the limit, and an error if the server refuses this worker.
absl::Status RunTasks(const Shift& shift);

}  // namespace thaw::daemon
