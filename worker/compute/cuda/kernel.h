#pragma once

// What a .cu file includes: Stream and Gpu for its host side, and helpers for its kernels. The
// tests also compile each such file as plain C++, against tests/support/emulated_cuda.

#include <cuda_runtime.h>

#include <cstdint>

#include "proto/status_macros.h"
#include "worker/compute/cuda/gpu.h"
#include "worker/compute/cuda/stream.h"

namespace thaw::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kWholeWarp = 0xffffffff;

// Along x, across the grid.
__device__ inline int64_t ThreadIndex() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

// The block's Grid::shared_bytes, aligned to 16 bytes.
template <typename T>
__device__ T* DynamicShared() {
#ifdef __CUDACC__
  extern __shared__ __align__(16) char dynamic_shared[];
#else
  char* dynamic_shared = emulation::DynamicShared();
#endif
  return reinterpret_cast<T*>(dynamic_shared);
}

struct Plus {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Larger {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a < b ? b : a;
  }
};

// Reductions of int, float or double. Every thread of the warp or block must call, and each gets
// the result. The order of operations is fixed, and so is the rounding.

template <typename T, typename Combine>
__device__ T WarpReduce(T value, Combine combine) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

// For a block of whole warps. Also a barrier.
template <typename T, typename Combine>
__device__ T BlockReduce(T value, Combine combine) {
  __shared__ T of_warp[kWarp];
  const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const int warps = blockDim.x * blockDim.y * blockDim.z / kWarp;
  value = WarpReduce(value, combine);
  __syncthreads();  // The last call's readers are done.
  if (thread % kWarp == 0) of_warp[thread / kWarp] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < warps; ++warp) value = combine(value, of_warp[warp]);
  return value;
}

template <typename T>
__device__ T WarpSum(T value) {
  return WarpReduce(value, Plus());
}
template <typename T>
__device__ T WarpMax(T value) {
  return WarpReduce(value, Larger());
}
template <typename T>
__device__ T BlockSum(T value) {
  return BlockReduce(value, Plus());
}
template <typename T>
__device__ T BlockMax(T value) {
  return BlockReduce(value, Larger());
}

// Complex products: a · b and a · conj(b).
__host__ __device__ inline float2 Times(float2 a, float2 b) {
  return make_float2(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}
__host__ __device__ inline float2 TimesConjugate(float2 a, float2 b) {
  return make_float2(a.x * b.x + a.y * b.y, a.y * b.x - a.x * b.y);
}

}  // namespace thaw::cuda
