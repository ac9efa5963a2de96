#pragma once

#include "tests/support/emulated_cuda/cuda_runtime.h"

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.

enum cufftResult { CUFFT_SUCCESS = 0, CUFFT_ALLOC_FAILED = 2, CUFFT_INVALID_VALUE = 4 };
enum cufftType { CUFFT_R2C = 0x2a, CUFFT_C2R = 0x2c, CUFFT_C2C = 0x29 };
enum { CUFFT_FORWARD = -1, CUFFT_INVERSE = 1 };
using cufftHandle = struct cufftPlan*;

cufftResult cufftCreate(cufftHandle* plan);
cufftResult cufftDestroy(cufftHandle plan);
cufftResult cufftSetAutoAllocation(cufftHandle plan, int automatic);
cufftResult cufftMakePlanMany64(cufftHandle plan, int rank, long long* sizes, long long* in_layout,
                                long long in_stride, long long in_distance, long long* out_layout,
                                long long out_stride, long long out_distance, cufftType type,
                                long long batch, size_t* workspace_bytes);
cufftResult cufftSetStream(cufftHandle plan, cudaStream_t stream);
cufftResult cufftSetWorkArea(cufftHandle plan, void* workspace);
cufftResult cufftExecR2C(cufftHandle plan, float* from, float2* to);
cufftResult cufftExecC2R(cufftHandle plan, float2* from, float* to);
cufftResult cufftExecC2C(cufftHandle plan, float2* from, float2* to, int direction);

// NOLINTEND(readability-identifier-naming)
