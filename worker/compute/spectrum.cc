#include "worker/compute/spectrum.h"

#include <algorithm>
#include <numeric>

namespace thaw {

std::optional<HalfSpectrum> NormalisedSpectrum(const ImageFft& fft, std::span<const float> image) {
  // Raw counts have a mean far above their spread, which would cost the transform its precision.
  const float mean = std::accumulate(image.begin(), image.end(), 0.0) / image.size();
  std::vector<float> centred(image.begin(), image.end());
  for (float& value : centred) value -= mean;
  HalfSpectrum spectrum = fft.Forward(centred);
  spectrum(0, 0) = 0;

  const int nyquist = (spectrum.size - 1) / 2;
  double power = 0;
  int count = 0;
  for (int y = -nyquist; y <= nyquist; ++y) {
    for (int x = 1; x <= nyquist; ++x) {
      if (!MeasuresNoise(x, y, spectrum.size)) continue;
      power += std::norm(std::complex<double>(spectrum(x, y)));
      ++count;
    }
  }
  if (power == 0) return std::nullopt;
  const float scale = std::sqrt(count / power);
  for (std::complex<float>& value : spectrum.values) value *= scale;
  return spectrum;
}

void Translate(HalfSpectrum& spectrum, double x_pixels, double y_pixels) {
  const auto ramp = [&](double cycles) {
    return std::complex<float>(std::polar(1.0, -2 * kPi * cycles / spectrum.size));
  };
  std::vector<std::complex<float>> along_x(spectrum.size / 2 + 1);
  for (size_t x = 0; x < along_x.size(); ++x) along_x[x] = ramp(x * x_pixels);
  for (int y = -(spectrum.size / 2); y <= (spectrum.size - 1) / 2; ++y) {
    const std::complex<float> along_y = ramp(y * y_pixels);
    for (size_t x = 0; x < along_x.size(); ++x) spectrum(x, y) *= along_x[x] * along_y;
  }
}

std::vector<double> ShellPower(const HalfSpectrum& spectrum) {
  std::vector<double> power(spectrum.size / 2 + 1);
  std::vector<int> count(power.size());
  const int nyquist = (spectrum.size - 1) / 2;
  for (int y = -nyquist; y <= nyquist; ++y) {
    for (int x = y < 0 ? 1 : 0; x <= nyquist; ++x) {
      const size_t shell = ShellOf(x, y);
      if (shell >= power.size()) break;
      power[shell] += std::norm(spectrum(x, y));
      ++count[shell];
    }
  }
  for (size_t shell = 0; shell < power.size(); ++shell) power[shell] /= std::max(count[shell], 1);
  return power;
}

double InterpolateShells(std::span<const double> shells, double radius) {
  const size_t below = radius;
  if (below + 1 >= shells.size()) return shells.back();
  return std::lerp(shells[below], shells[below + 1], radius - below);
}

}  // namespace thaw
