#pragma once

// Marks a formula that CPU loops and CUDA kernels share.
#ifdef __CUDACC__
#define THAW_HOST_DEVICE __host__ __device__
#else
#define THAW_HOST_DEVICE
#endif

namespace thaw {

inline constexpr double kPi = 3.14159265358979323846;

THAW_HOST_DEVICE constexpr double Radians(double degrees) { return degrees * kPi / 180; }
THAW_HOST_DEVICE constexpr double Degrees(double radians) { return radians * 180 / kPi; }

}  // namespace thaw
