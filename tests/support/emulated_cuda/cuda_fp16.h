#pragma once

// Half precision for storage. Arithmetic is done in float32.

#include "tests/support/emulated_cuda/device_functions.h"

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.

struct __half {
  _Float16 value;
};

struct alignas(4) __half2 {
  __half x, y;
};

inline __half __float2half(float value) { return {static_cast<_Float16>(value)}; }
inline __half __float2half_rn(float value) { return __float2half(value); }
inline float __half2float(__half half) { return half.value; }
inline __half2 __floats2half2_rn(float x, float y) { return {__float2half(x), __float2half(y)}; }
inline __half2 __float22half2_rn(float2 pair) { return __floats2half2_rn(pair.x, pair.y); }
inline float2 __half22float2(__half2 pair) { return {__half2float(pair.x), __half2float(pair.y)}; }

// NOLINTEND(readability-identifier-naming)
