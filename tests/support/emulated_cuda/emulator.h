#pragma once

// What the parts of the emulation share.

#include <cstddef>
#include <functional>

#include "tests/support/emulated_cuda/cuda_runtime.h"

namespace thaw::emulation {

// Runs all threads of a launch. False if some wait for each other for ever. One caller at a time.
bool RunGrid(const cudaLaunchConfig_t& launch, const std::function<void()>& thread);

// Whether the range lies within one allocation of the current GPU.
bool OnGpu(const void* memory, size_t bytes);

cudaError_t Enqueue(cudaStream_t stream, std::function<void()> work);

}  // namespace thaw::emulation
