#pragma once

// thaw-worker's first process. It keeps a process for each device, so that a task that crashes, or
// will not stop, costs that process and not the worker.

#include <span>

#include "absl/status/status.h"
#include "proto/profile.h"
#include "proto/programs.pb.h"
#include "worker/daemon/devices.h"
#include "worker/stages/stage.h"

namespace thaw::daemon {

// Call it before any thread starts. Returns once every device is idle for the limit or refused, or
// a signal says to stop, and then has handed the running tasks back. If the devices were not asked
// for and none passes its self-test, the CPU takes their place.
absl::Status Supervise(const WorkerOptions& options, const Profile& profile,
                       const Registry& registry, std::span<const DeviceChoice> devices);

}  // namespace thaw::daemon
