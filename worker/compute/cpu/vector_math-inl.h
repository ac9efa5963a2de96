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
#include "worker/physics/priors.h"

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

// log(exp(a) + exp(b)) within 0.013, at a fifth of the exact cost.
HWY_INLINE Vector LogAddExp(Vector a, Vector b) {
  const Vector closeness =
      hn::Max(hn::NegMulAdd(hn::Abs(a - b), Splat(1 / 5.8F), Splat(1)), Splat(0));
  const Vector squared = closeness * closeness;
  return hn::MulAdd(squared * squared, Splat(0.693147F), hn::Max(a, b));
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

// log ∫ exp(a·c − a²·N/2) p(a) da for a template of squared norm N and correlation c. A Gaussian
// of mean μ and variance v gives (v·c² + 2μ·c − N·μ²) / (2(1 + N·v)) − ½ log(1 + N·v).
class ContrastIntegral {
 public:
  HWY_INLINE ContrastIntegral(std::span<const ContrastComponent> mixture, Vector norm) {
    const Vector power = hn::Max(norm, Splat(0));
    THAW_UNROLL
    for (int j = 0; j < kContrastComponents; ++j) {
      const auto [weight, mean, sigma] = mixture[j];
      const Vector shrink = Splat(1) / hn::MulAdd(power, Splat(sigma * sigma), Splat(1));
      terms_[j] = {.floor = Splat(-mean / (sigma * sigma)),
                   .constant = Splat(0.5F) * (hn::Log(Floats(), shrink * Splat(weight * weight)) -
                                              power * shrink * Splat(mean * mean)),
                   .linear = shrink * Splat(mean),
                   .quadratic = shrink * Splat(sigma * sigma / 2)};
    }
  }

  HWY_INLINE Vector operator()(Vector correlation) const {
    Vector total = terms_[0](correlation);
    THAW_UNROLL
    for (int j = 1; j < kContrastComponents; ++j) total = LogAddExp(total, terms_[j](correlation));
    return total;
  }

 private:
  struct Term {
    HWY_INLINE Vector operator()(Vector correlation) const {
      const Vector c = hn::Max(correlation, floor);
      return hn::MulAdd(hn::MulAdd(quadratic, c, linear), c, constant);
    }

    // Below this correlation the parabola would rise again, on the strength of negative contrast.
    Vector floor;
    Vector constant, linear, quadratic;
  };

  Term terms_[kContrastComponents];
};

}  // namespace thaw::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
