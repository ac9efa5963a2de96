#include "worker/compute/cpu/exposure.h"

#include <algorithm>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/compute/cpu/exposure.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "worker/compute/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace thaw::cpu::HWY_NAMESPACE {

void ApplyOptics(const Ctf& ctf, double pixel_angstrom, double move_x_pixels, double move_y_pixels,
                 HalfSpectrum& spectrum) {
  const Floats d;
  const CtfFunction function(ctf);
  const int size = spectrum.size;
  const int half = size / 2;
  const int padded = (half / kWidth + 1) * kWidth;
  const float step = 1 / (size * pixel_angstrom);
  std::vector<float> envelope(padded), turns(padded), real(padded), imaginary(padded);
  for (int x = 0; x < padded; ++x) envelope[x] = function.Envelope(x * step * x * step);
  for (int y = -half; y < size - half; ++y) {
#pragma omp simd
    for (int x = 0; x < padded; ++x) {
      turns[x] = function.Phase(x * step, y * step) * static_cast<float>(0.5 / kPi);
    }
    const Vector row_envelope = Splat(envelope[std::abs(y)] / envelope[0]);
    for (int x = 0; x < padded; x += kWidth) {
      const Vector transfer =
          CosSinOfTurns(hn::LoadU(d, &turns[x])).sin * hn::LoadU(d, &envelope[x]) * row_envelope;
      const CosSin wave = CosSinOfTurns(hn::MulAdd(hn::Iota(d, x), Splat(-move_x_pixels / size),
                                                   Splat(-move_y_pixels * y / size)));
      hn::StoreU(transfer * wave.cos, d, &real[x]);
      hn::StoreU(transfer * wave.sin, d, &imaginary[x]);
    }
    std::complex<float>* row = &spectrum(0, y);
    for (int x = 0; x <= half; ++x) row[x] *= std::complex(real[x], imaginary[x]);
  }
}

// Box and Muller's method on SplitMix64 (Steele, Lea and Flood 2014), whose numbers can be made in
// any order. Each gives a radius from its upper half and an angle from its lower.
void FillNormal(uint64_t seed, std::span<float> values) {
  constexpr int kPairs = 128;
  const Floats d;
  float first[kPairs], second[kPairs];
  for (size_t done = 0; done < values.size(); done += 2 * kPairs) {
#pragma omp simd
    for (int i = 0; i < kPairs; ++i) {
      uint64_t bits = seed + (done + i) * 0x9e3779b97f4a7c15;
      bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
      bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
      bits ^= bits >> 31;
      first[i] = static_cast<int32_t>((bits >> 33) | 1) * 0x1p-31F;
      second[i] = static_cast<int32_t>(bits) * 0x1p-32F;
    }
    for (int i = 0; i < kPairs; i += kWidth) {
      const Vector radius = hn::Sqrt(hn::Abs(Splat(2) * hn::Log(d, hn::LoadU(d, first + i))));
      const CosSin angle = CosSinOfTurns(hn::LoadU(d, second + i));
      hn::StoreU(radius * angle.cos, d, first + i);
      hn::StoreU(radius * angle.sin, d, second + i);
    }
    const size_t count = std::min<size_t>(2 * kPairs, values.size() - done);
    std::copy_n(first, count / 2, values.begin() + done);
    std::copy_n(second, count - count / 2, values.begin() + done + count / 2);
  }
}

}  // namespace thaw::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::cpu {

HWY_EXPORT(ApplyOptics);
HWY_EXPORT(FillNormal);

void ApplyOptics(const Ctf& ctf, double pixel_angstrom, double move_x_pixels, double move_y_pixels,
                 HalfSpectrum& spectrum) {
  HWY_DYNAMIC_DISPATCH(ApplyOptics)(ctf, pixel_angstrom, move_x_pixels, move_y_pixels, spectrum);
}

void FillNormal(uint64_t seed, std::span<float> values) {
  HWY_DYNAMIC_DISPATCH(FillNormal)(seed, values);
}

}  // namespace thaw::cpu
#endif
