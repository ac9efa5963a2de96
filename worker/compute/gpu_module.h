#pragma once

// The one entry of libthaw-cuda.so. The module is loaded at run time because a program linked to
// cuBLAS could not even start where that is missing.

#include "absl/status/statusor.h"
#include "worker/compute/device.h"

namespace thaw {

struct GpuModule {
  absl::StatusOr<int> (*count)();
  absl::StatusOr<const Device*> (*open)(int index);
};

extern "C" __attribute__((visibility("default"))) const GpuModule* ThawGpuModule();

}  // namespace thaw
