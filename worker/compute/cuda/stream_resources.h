#pragma once

#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <cufft.h>

#include <array>
#include <cstdint>
#include <map>

namespace thaw::cuda {

// Pinned memory through which a transfer passes.
struct Parcel {
  static constexpr size_t kBytes = size_t{4} << 20;

  void* pinned = nullptr;
  cudaEvent_t arrived = nullptr;
  bool in_flight = false;
  void* destination = nullptr;  // Of a download, on the host.
  size_t bytes = 0;
};

struct FftPlan {
  cufftHandle handle;
  size_t workspace_bytes = 0;
};

// What a Stream borrows from its Gpu. Each part is made on first use.
struct StreamResources {
  void DestroyPlans() {
    for (const auto& [shape, plan] : plans) cufftDestroy(plan.handle);
    plans.clear();
  }

  cudaStream_t stream = nullptr;
  cudaEvent_t marker = nullptr;
  cublasHandle_t blas = nullptr;
  std::map<std::array<int64_t, 5>, FftPlan> plans;
  // A ring: the host fills one parcel while the others travel.
  std::array<Parcel, 8> parcels;
  size_t next_parcel = 0;
};

}  // namespace thaw::cuda
