#pragma once

// For a test that runs on every back end:
//
//   class BlurTest : public testing::TestWithParam<NamedDevice> {};
//   TEST_P(BlurTest, KeepsTheMean) { GetParam().device->Get<Blur>()... }
//   INSTANTIATE_TEST_SUITE_P(Devices, BlurTest, testing::ValuesIn(AllDevices()),
//                            testing::PrintToStringParamName());

#include <ostream>
#include <string>
#include <vector>

#include "worker/compute/device.h"
#include "worker/compute/gpu_module.h"

namespace thaw {

struct NamedDevice {
  std::string name;
  const Device* device;
};

inline void PrintTo(const NamedDevice& named, std::ostream* out) { *out << named.name; }

// The CUDA back end's own sources, run on the host. Link thaw_emulated_module. It is not
// GPU 0, on which a thread that forgot to choose would get away with it.
inline const Device& EmulatedGpu() { return **ThawGpuModule()->open(1); }

// "cpu", "emulated", and "gpu0" and so on for each real GPU.
inline std::vector<NamedDevice> AllDevices() {
  std::vector<NamedDevice> devices = {{"cpu", &CpuDevice()}, {"emulated", &EmulatedGpu()}};
  for (int index = 0; index < CountGpus().value_or(0); ++index) {
    const absl::StatusOr<const Device*> gpu = OpenGpu(index);
    if (gpu.ok()) devices.push_back({"gpu" + std::to_string(index), *gpu});
  }
  return devices;
}

}  // namespace thaw
