#include "worker/compute/slice_samples.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/compute/cpu/slice_samples.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "worker/compute/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace thaw::cpu::HWY_NAMESPACE {

// Returns the deviation that white noise would need to be as rough. The difference along both axes
// at once sees mostly the corners of the spectrum, where there is least signal.
double SubtractLevel(std::span<const float> image, size_t box, float level, float* result) {
  const Floats d;
  Vector squares = Splat(0);
  size_t i = 0;
  for (; i + box + kWidth < image.size(); i += kWidth) {
    const Vector here = hn::LoadU(d, &image[i]);
    const Vector step = (hn::LoadU(d, &image[i + 1]) - here) -
                        (hn::LoadU(d, &image[i + box + 1]) - hn::LoadU(d, &image[i + box]));
    squares = hn::MulAdd(step, step, squares);
    hn::StoreU(here - Splat(level), d, result + i);
  }
  const double deviation = std::sqrt(SumOf(squares) / static_cast<double>(i)) / 2;
  for (; i < image.size(); ++i) result[i] = image[i] - level;
  return deviation;
}

// `step` is the spacing of the frequencies in 1/Å, and `turns` the phase ramp per step.
void PickSamples(const SliceFrequencies& frequencies, const HalfSpectrum& spectrum,
                 const CtfFunction& ctf, float step, float turns_x, float turns_y, float scale,
                 SliceSample* samples) {
  constexpr int kRun = SliceFrequencies::kMultiple;
  const Floats d;
  for (int first = 0; first < frequencies.count; first += kRun) {
    const float* x = &frequencies.x[first];
    const float* y = &frequencies.y[first];
    float sine[kRun], ramp_cos[kRun], ramp_sin[kRun];
#pragma omp simd
    for (int i = 0; i < kRun; ++i) sine[i] = ctf.Phase(x[i] * step, y[i] * step);
    for (int i = 0; i < kRun; i += kWidth) {
      hn::StoreU(CosSinOfTurns(hn::LoadU(d, sine + i) * Splat(0.5 / kPi)).sin, d, sine + i);
      const CosSin ramp = CosSinOfTurns(
          hn::MulAdd(hn::LoadU(d, x + i), Splat(turns_x), hn::LoadU(d, y + i) * Splat(turns_y)));
      hn::StoreU(ramp.cos * Splat(scale), d, ramp_cos + i);
      hn::StoreU(ramp.sin * Splat(scale), d, ramp_sin + i);
    }
    for (int i = 0; i < std::min(kRun, frequencies.count - first); ++i) {
      const std::complex<float> value = spectrum.values[frequencies.spectrum_index[first + i]] *
                                        std::complex(ramp_cos[i], ramp_sin[i]);
      samples[first + i] = {value.real(), value.imag(),
                            sine[i] * ctf.Envelope((x[i] * x[i] + y[i] * y[i]) * step * step)};
    }
  }
}

}  // namespace thaw::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw {
namespace cpu {
namespace {

HWY_EXPORT(SubtractLevel);
HWY_EXPORT(PickSamples);

float BorderLevel(std::span<const float> image, int box) {
  double sum = 0;
  for (int i = 0; i < box; ++i) {
    sum +=
        double{image[i]} + image[(box - 1) * box + i] + image[i * box] + image[i * box + box - 1];
  }
  return sum / (4 * box);
}

}  // namespace
}  // namespace cpu

SliceFrequencies::SliceFrequencies(int box_pixels, double band, bool with_zero)
    : box_pixels(box_pixels), band(band) {
  constexpr int kTile = 4;
  const HalfSpectrum layout(box_pixels);
  const auto add = [&](int kx, int ky) {
    x.push_back(kx);
    y.push_back(ky);
    spectrum_index.push_back(layout.Index(kx, ky));
  };
  if (with_zero) add(0, 0);
  const int last = std::min<int>(band, (box_pixels - 1) / 2);
  for (int tile_y = -last; tile_y <= last; tile_y += kTile) {
    for (int tile_x = 0; tile_x <= last; tile_x += kTile) {
      for (int ky = tile_y; ky < std::min(tile_y + kTile, last + 1); ++ky) {
        for (int kx = tile_x; kx < std::min(tile_x + kTile, last + 1); ++kx) {
          if ((kx > 0 || ky > 0) && kx * kx + ky * ky <= band * band) add(kx, ky);
        }
      }
    }
  }
  count = x.size();
  x.resize((count + kMultiple - 1) / kMultiple * kMultiple);
  y.resize(x.size());
}

ImageSampler::ImageSampler(SliceFrequencies frequencies, double pixel_angstrom, Scale scale)
    : frequencies_(std::move(frequencies)),
      pixel_angstrom_(pixel_angstrom),
      scale_(scale),
      fft_(frequencies_.box_pixels) {}

float ImageSampler::Sample(std::span<const float> image, const Ctf& ctf, const Pose& pose,
                           std::span<SliceSample> samples) const {
  using namespace cpu;
  const int box = frequencies_.box_pixels;
  AlignedVector<float> levelled(image.size());
  const double noise =
      HWY_DYNAMIC_DISPATCH(SubtractLevel)(image, box, BorderLevel(image, box), levelled.data());
  const bool usable = noise > 0 && std::isfinite(noise);
  std::ranges::fill(samples.subspan(usable ? frequencies_.count : 0), SliceSample{});
  if (!usable) return 0;

  const int centre = box / 2;
  const auto turns = [&](double origin) { return (centre - origin / pixel_angstrom_) / box; };
  const float scale = scale_ == Scale::kUnitNoise ? 1 / noise : 1;
  HWY_DYNAMIC_DISPATCH(PickSamples)
  (frequencies_, fft_.ForwardAboutCorner(std::move(levelled)), CtfFunction(ctf),
   1 / (box * pixel_angstrom_), turns(pose.origin_x_angstrom), turns(pose.origin_y_angstrom), scale,
   samples.data());
  if (frequencies_.spectrum_index[0] == 0) {
    samples[0].real /= std::numbers::sqrt2_v<float>;
    samples[0].transfer /= std::numbers::sqrt2_v<float>;
  }
  return noise;
}

}  // namespace thaw
#endif
