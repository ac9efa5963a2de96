#pragma once

// Which devices --device means.

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/compute/device.h"

namespace thaw::daemon {

// A GPU's number, or none for the CPU.
using DeviceChoice = std::optional<int>;

// `flag` is empty by default. `gpus` is as from CountGpus, and is asked only if need be.
// kInvalidArgument if the flag is mistyped, or wants a GPU that is not there.
absl::StatusOr<std::vector<DeviceChoice>> ChooseDevices(const std::string& flag,
                                                        absl::StatusOr<int> (*gpus)());

// As CountGpus, but from a process of its own, since CUDA does not survive a fork.
absl::StatusOr<int> CountGpusAside();

// Not yet verified.
absl::StatusOr<const Device*> OpenDevice(DeviceChoice choice);

}  // namespace thaw::daemon
