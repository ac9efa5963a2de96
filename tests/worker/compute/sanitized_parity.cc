// Runs the emulated GPU's parity checks under a sanitizer: those of one family, or all. With
// --overrun, --race or --collision it runs a faulty kernel instead, which the sanitizer must
// report.

#include <cstdio>
#include <string>

#include "worker/compute/cuda/kernel.h"
#include "worker/compute/gpu_module.h"
#include "worker/parity/self_test.h"

namespace thaw::cuda::planted {

__global__ void Overrun(float* values, int count) {
  if (ThreadIndex() <= count) values[ThreadIndex()] = 0;
}

// Each thread reads what an earlier one wrote, so the result is right despite the missing barrier.
__global__ void Race(float* values, int count) {
  __shared__ float tile[64];
  tile[threadIdx.x] = threadIdx.x;
  if (threadIdx.x < count) values[threadIdx.x] = tile[threadIdx.x / 2];
}

// Two blocks add to the same values without atomicAdd.
__global__ void Collide(float* values, int count) {
  if (threadIdx.x < count) values[threadIdx.x] += 1;
}

absl::Status Run(const Gpu& gpu, void (*kernel)(float*, int)) {
  Stream stream(gpu);
  const Buffer<float> values = stream.Allocate<float>(50);
  stream.Launch(kernel, {dim3(kernel == Collide ? 2 : 1), 64}, values.data(), 50);
  return stream.Finish();
}

}  // namespace thaw::cuda::planted

int main(int argc, char** argv) {
  using namespace thaw;
  const auto& gpu = static_cast<const cuda::Gpu&>(**ThawGpuModule()->open(0));
  const std::string choice = argc > 1 ? argv[1] : "";
  if (choice == "--overrun") return cuda::planted::Run(gpu, cuda::planted::Overrun).ok() ? 0 : 1;
  if (choice == "--race") return cuda::planted::Run(gpu, cuda::planted::Race).ok() ? 0 : 1;
  if (choice == "--collision") return cuda::planted::Run(gpu, cuda::planted::Collide).ok() ? 0 : 1;
  int passed = 0;
  for (const ParityCheck& check : AllParityChecks()) {
    if (!gpu.families().contains(check.family) || !(choice.empty() || choice == check.family))
      continue;
    const Stopwatch stopwatch;
    const absl::StatusOr<double> error = ParityError(check, gpu);
    std::printf("%s: %s: %s, error %.1e, %.2f s\n", check.family.c_str(), check.operation.c_str(),
                error.status().ToString().c_str(), error.value_or(NAN), stopwatch.Seconds());
    if (!(error.value_or(NAN) <= check.tolerance)) return 1;
    ++passed;
  }
  return passed > 0 ? 0 : 1;
}
