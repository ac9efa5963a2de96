#include "worker/compute/cpu/image_filter.h"

#include <utility>

#include "worker/compute/spectrum.h"

namespace thaw::cpu {

std::optional<HalfSpectrum> PrepareSpectrum(const ImageFft& fft, std::span<const float> image,
                                            int contrast_sign, const Pose& pose,
                                            double pixel_angstrom) {
  std::optional<HalfSpectrum> spectrum = NormalisedSpectrum(fft, image);
  if (!spectrum) return spectrum;
  if (contrast_sign < 0) {
    for (std::complex<float>& value : spectrum->values) value = -value;
  }
  if (pose.origin_x_angstrom != 0 || pose.origin_y_angstrom != 0) {
    Translate(*spectrum, pose.origin_x_angstrom / pixel_angstrom,
              pose.origin_y_angstrom / pixel_angstrom);
  }
  return spectrum;
}

HalfSpectrum ImageFilter::Crop(std::span<const search::FilterTables::Tap> window,
                               HalfSpectrum spectrum) const {
  const AlignedVector<float> box = box_fft_.InverseAboutCorner(std::move(spectrum));
  AlignedVector<float> padded(tables_.padded_size * tables_.padded_size);
  for (const auto& tap : window) padded[tap.to] = box[tap.from] * tap.weight;
  return padded_fft_.ForwardAboutCorner(std::move(padded));
}

FilteredImage ImageFilter::Apply(const HalfSpectrum& spectrum, const Ctf& ctf) const {
  HalfSpectrum filtered(tables_.box_size);
  HalfSpectrum weight(tables_.box_size);
  const CtfFunction transfer(ctf);
  for (const auto& [x, y, kx, ky, inverse_noise] : tables_.points) {
    const float gain = transfer(kx, ky);
    SetValue(filtered, x, y, ValueAt(spectrum, x, y) * (gain * inverse_noise));
    SetValue(weight, x, y, gain * gain * inverse_noise);
  }
  FilteredImage image{.layout = tables_.knots, .mean_weight = weight(0, 0).real()};
  filtered = Crop(tables_.image_window, std::move(filtered));
  weight = Crop(tables_.lag_window, std::move(weight));
  const int radius = image.layout.radius;
  image.knots.reserve(image.layout.count());
  for (int y = -radius; y <= radius; ++y) {
    for (int x = -1; x <= radius; ++x) {
      const std::complex<float> value = ValueAt(filtered, x, y);
      image.knots.push_back({value.real(), value.imag(), ValueAt(weight, x, y).real()});
    }
  }
  return image;
}

}  // namespace thaw::cpu
