#pragma once

// What nvcc gives a kernel without an include. Add what a new kernel needs.

#include <math.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses): the names are NVIDIA's.

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one at a time.
#define __shared__ static

#define THAW_VECTOR_TYPES(name, T)                                              \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct name##3 { T x, y, z; };                                                \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }            \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
THAW_VECTOR_TYPES(float, float)
THAW_VECTOR_TYPES(double, double)
THAW_VECTOR_TYPES(int, int)
THAW_VECTOR_TYPES(uint, unsigned)
THAW_VECTOR_TYPES(short, short)
#undef THAW_VECTOR_TYPES

struct dim3 {
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;
inline constexpr int warpSize = 32;

namespace thaw::emulation {

char* DynamicShared();
int Lane();

// Returns how many threads of the block voted.
int BlockBarrier(bool vote);
void WarpBarrier(unsigned mask);

// Waits for the lanes of the mask. Returns the bits that `source` gave, and which lanes gave any.
struct Exchanged {
  uint64_t bits;
  unsigned ballot;
};
Exchanged Exchange(unsigned mask, uint64_t bits, int source);

// From a lane of the caller's group of `width`, counted within the group.
template <typename T>
T Shuffle(unsigned mask, T value, int source, int width) {
  static_assert(std::is_arithmetic_v<T>, "CUDA shuffles only scalars");
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  const bool inside = source >= 0 && source < width;
  bits = Exchange(mask, bits, inside ? Lane() / width * width + source : Lane()).bits;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// No other thread runs between the load and the store, but a sanitizer must see them as atomic.
template <typename T, typename Change>
T Atomically(T* address, Change change) {
  T before;
  __atomic_load(address, &before, __ATOMIC_RELAXED);
  T after = change(before);
  __atomic_store(address, &after, __ATOMIC_RELAXED);
  return before;
}

inline void SinCosPi(double turns, float* sine, float* cosine) {
  *sine = std::sin(M_PI * turns);
  *cosine = std::cos(M_PI * turns);
}

}  // namespace thaw::emulation

inline void __syncthreads() { thaw::emulation::BlockBarrier(false); }
inline int __syncthreads_count(int vote) { return thaw::emulation::BlockBarrier(vote != 0); }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return __syncthreads_count(vote == 0) == 0; }
inline void __syncwarp(unsigned mask = 0xffffffff) { thaw::emulation::WarpBarrier(mask); }

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane, int width = warpSize) {
  return thaw::emulation::Shuffle(mask, value, lane & (width - 1), width);
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = warpSize) {
  return thaw::emulation::Shuffle(mask, value, (thaw::emulation::Lane() % width) ^ bits, width);
}
template <typename T>
T __shfl_down_sync(unsigned mask, T value, int distance, int width = warpSize) {
  return thaw::emulation::Shuffle(mask, value, thaw::emulation::Lane() % width + distance, width);
}
template <typename T>
T __shfl_up_sync(unsigned mask, T value, int distance, int width = warpSize) {
  return thaw::emulation::Shuffle(mask, value, thaw::emulation::Lane() % width - distance, width);
}
inline unsigned __ballot_sync(unsigned mask, int vote) {
  return thaw::emulation::Exchange(mask, vote != 0, 0).ballot;
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote == 0) == 0; }

#define THAW_ATOMIC(name, result)                                                                \
  template <typename T>                                                                          \
  T name(T* address, std::type_identity_t<T> value) {                                            \
    return thaw::emulation::Atomically(address, [&]([[maybe_unused]] T old) { return result; }); \
  }
THAW_ATOMIC(atomicAdd, old + value)
THAW_ATOMIC(atomicSub, old - value)
THAW_ATOMIC(atomicExch, value)
THAW_ATOMIC(atomicMin, old < value ? old : value)
THAW_ATOMIC(atomicMax, old > value ? old : value)
THAW_ATOMIC(atomicOr, old | value)
THAW_ATOMIC(atomicAnd, old& value)
#undef THAW_ATOMIC

template <typename T>
T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return thaw::emulation::Atomically(address, [&](T old) { return old == expected ? value : old; });
}

template <typename T>
T __ldg(const T* address) {
  return *address;
}
template <typename A, typename B>
  requires std::is_arithmetic_v<A>
std::common_type_t<A, B> min(A a, B b) {
  return b < a ? b : a;
}
template <typename A, typename B>
  requires std::is_arithmetic_v<A>
std::common_type_t<A, B> max(A a, B b) {
  return a < b ? b : a;
}

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __clz(int bits) { return std::countl_zero(static_cast<unsigned>(bits)); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (uint64_t{a} * b) >> 32; }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline int __float2int_rn(float value) { return std::nearbyint(value); }
inline int __float2int_rd(float value) { return std::floor(value); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float value) { return 1 / value; }
inline float __saturatef(float value) { return fminf(fmaxf(value, 0), 1); }

// Macros, since the C library declares some of these names.
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __sincosf sincosf
#define sincospif thaw::emulation::SinCosPi
#define sinpif(turns) static_cast<float>(std::sin(M_PI * (turns)))
#define cospif(turns) static_cast<float>(std::cos(M_PI * (turns)))
#define rsqrtf(value) (1 / sqrtf(value))

// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)
