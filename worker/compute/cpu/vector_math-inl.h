// Vector types and short approximations for the pose search, compiled once per instruction set.

#if defined(THAW_VECTOR_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef THAW_VECTOR_MATH_INL_H
#undef THAW_VECTOR_MATH_INL_H
#else
#define THAW_VECTOR_MATH_INL_H
#endif

#include <limits>
#include <span>

#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"
#include "worker/compute/lanes.h"

#define THAW_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace thaw::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kLanes>;
using Ints = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;
using IntVector = hn::Vec<Ints>;
inline constexpr int kWidth = hn::MaxLanes(Floats());

HWY_INLINE Vector Splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE float SumOf(Vector v) { return hn::GetLane(hn::SumOfLanes(Floats(), v)); }
HWY_INLINE float MaxOf(Vector v) { return hn::GetLane(hn::MaxOfLanes(Floats(), v)); }

// Coefficients from the constant term up.
template <class... Higher>
HWY_INLINE Vector Polynomial(Vector x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return Splat(constant);
  } else {
    return hn::MulAdd(Polynomial(x, higher...), x, Splat(constant));
  }
}

// Within 0.1% for x up to 80; zero below −80, which keeps sums clear of denormals.
HWY_INLINE Vector Exp(Vector x) {
  const Vector octaves = hn::Max(x, Splat(-81)) * Splat(1.442695F);
  const IntVector whole = hn::NearestInt(octaves);
  const Vector mantissa =
      Polynomial(octaves - hn::ConvertTo(Floats(), whole), 1.0F, 0.693147F, 0.242221F, 0.055838F);
  const Vector value =
      hn::BitCast(Floats(), hn::BitCast(Ints(), mantissa) + hn::ShiftLeft<23>(whole));
  return hn::IfThenElseZero(x > Splat(-80), value);
}

struct ScaledSum {
  Vector largest;
  Vector sum;  // Σ exp(value − largest)
};

HWY_INLINE ScaledSum SumExp(std::span<const Lanes> values, int lane) {
  ScaledSum total{Splat(std::numeric_limits<float>::lowest()), Splat(0)};
  for (const Lanes& row : values)
    total.largest = hn::Max(total.largest, hn::LoadU(Floats(), &row[lane]));
  for (const Lanes& row : values)
    total.sum = total.sum + Exp(hn::LoadU(Floats(), &row[lane]) - total.largest);
  return total;
}

struct CosSin {
  Vector cos, sin;
};

// Within 2e-5: the series for half the angle, then the double-angle formulas.
HWY_INLINE CosSin CosSinOfTurns(Vector turns) {
  const Vector half = (turns - hn::Round(turns)) * Splat(static_cast<float>(kPi));
  const Vector x2 = half * half;
  const Vector sin =
      half * Polynomial(x2, 1.0F, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880);
  const Vector cos =
      Polynomial(x2, 1.0F, -0.5F, 1.0F / 24, -1.0F / 720, 1.0F / 40320, -1.0F / 3628800);
  return {hn::NegMulAdd(sin + sin, sin, Splat(1)), (sin + sin) * cos};
}

}  // namespace thaw::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
