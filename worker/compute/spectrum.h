#pragma once

// Image spectra in units of their noise.

#include <cmath>
#include <complex>
#include <optional>
#include <span>
#include <vector>

#include "worker/compute/fft.h"
#include "worker/physics/host_device.h"

namespace thaw {

// Whether a point of a half spectrum is in the outer three quarters of the frequencies up to
// Nyquist, where there is almost no signal.
THAW_HOST_DEVICE inline bool MeasuresNoise(int x, int y, int size) {
  const int nyquist = (size - 1) / 2;
  return x > 0 && x * x + y * y <= nyquist * nyquist && 16 * (x * x + y * y) >= nyquist * nyquist;
}

// The image's transform without its mean, scaled to unit mean power at those points. Nothing for a
// blank image.
std::optional<HalfSpectrum> NormalisedSpectrum(const ImageFft& fft, std::span<const float> image);

// Moves the image by (x, y) pixels.
void Translate(HalfSpectrum& spectrum, double x_pixels, double y_pixels);

// The value at any frequency of the plane, in cycles per box.
inline std::complex<float> ValueAt(const HalfSpectrum& spectrum, int x, int y) {
  return x >= 0 ? spectrum(x, y) : std::conj(spectrum(-x, -y));
}

// Sets the value at a frequency, and so at its mirror image.
inline void SetValue(HalfSpectrum& spectrum, int x, int y, std::complex<float> value) {
  if (x >= 0) spectrum(x, y) = value;
  if (x <= 0) spectrum(-x, -y) = std::conj(value);
}

inline int ShellOf(int x, int y) { return std::lrint(std::sqrt(x * x + y * y)); }

// Mean power in the shells 0 … size/2.
std::vector<double> ShellPower(const HalfSpectrum& spectrum);

// Linear interpolation between shells; constant beyond the last.
double InterpolateShells(std::span<const double> shells, double radius);

}  // namespace thaw
