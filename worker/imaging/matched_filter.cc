#include "worker/imaging/matched_filter.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "worker/imaging/spectrum.h"

namespace thaw {
namespace {

// With the disc padded to this many diameters, cubic interpolation errs by 0.3%.
constexpr double kPadding = 2.1;
// The widths of the windows' edges, in diameters.
constexpr double kImageRollOff = 0.1;
constexpr double kLagRollOff = 0.25;

}  // namespace

MatchedFilter::MatchedFilter(int box_pixels, double pixel_angstrom,
                             std::span<const double> noise_spectrum, double disc_diameter_angstrom,
                             double band_per_angstrom)
    : lattice_(FrequencyLattice::Hexagonal(disc_diameter_angstrom,
                                           CroppedBand(band_per_angstrom, disc_diameter_angstrom))),
      box_lattice_(FrequencyLattice::Square(box_pixels * pixel_angstrom, band_per_angstrom)),
      box_size_(
          FastFftSize(2 * (lattice_.BandOf(lattice_.chunks()) + 1.5 / disc_diameter_angstrom) *
                      box_lattice_.period_angstrom)),
      padded_size_(FastFftSize(kPadding * box_size_ * disc_diameter_angstrom /
                               box_lattice_.period_angstrom)),
      box_fft_(box_size_),
      padded_fft_(padded_size_),
      image_window_(MakeWindow(kImageRollOff)),
      // Lags r and r − diameter alias, so each gets half the weight where they are equally likely.
      lag_window_(MakeWindow(kLagRollOff)) {
  for (const auto [x, y] : box_lattice_.points) {
    inverse_noise_.push_back(1 / InterpolateShells(noise_spectrum, std::hypot(x, y)));
  }
}

// `roll_off` is the width of the edge, in diameters.
std::vector<MatchedFilter::Tap> MatchedFilter::MakeWindow(double roll_off) const {
  const double pixel_angstrom = box_lattice_.period_angstrom / box_size_;
  const double diameter = lattice_.period_angstrom / pixel_angstrom;
  const double edge = std::max(roll_off * diameter, 1.0);
  // Dividing by the cubic B-spline's transform lets it interpolate the spectrum.
  const auto spline = [&](int x) {
    const double phase = kPi * x / padded_size_;
    return x == 0 ? 1 : std::pow(std::sin(phase) / phase, 4);
  };
  const auto wrap = [](int x, int size) { return (x % size + size) % size; };
  std::vector<Tap> window;
  const int reach = (diameter + edge) / 2;
  for (int y = -reach; y <= reach; ++y) {
    for (int x = -reach; x <= reach; ++x) {
      const double outside = (std::hypot(x, y) - diameter / 2) / edge;
      if (outside >= 0.5) continue;
      const double taper = (1 - std::sin(kPi * std::max(outside, -0.5))) / 2;
      window.push_back(
          {wrap(y, box_size_) * box_size_ + wrap(x, box_size_),
           wrap(y, padded_size_) * padded_size_ + wrap(x, padded_size_),
           static_cast<float>(taper * pixel_angstrom * pixel_angstrom / (spline(x) * spline(y)))});
    }
  }
  return window;
}

HalfSpectrum MatchedFilter::Crop(const std::vector<Tap>& window, HalfSpectrum spectrum) const {
  const AlignedVector<float> box = box_fft_.InverseAboutCorner(std::move(spectrum));
  AlignedVector<float> padded(padded_size_ * padded_size_);
  for (const Tap& tap : window) padded[tap.to] = box[tap.from] * tap.weight;
  return padded_fft_.ForwardAboutCorner(std::move(padded));
}

FilteredImage MatchedFilter::Apply(const HalfSpectrum& spectrum, const Ctf& ctf) const {
  HalfSpectrum filtered(box_size_);
  HalfSpectrum weight(box_size_);
  const CtfFunction transfer(ctf);
  for (size_t i = 0; i < box_lattice_.points.size(); ++i) {
    const auto [x, y] = box_lattice_.points[i];
    const float gain = transfer(box_lattice_.frequencies.x[i], box_lattice_.frequencies.y[i]);
    SetValue(filtered, x, y, ValueAt(spectrum, x, y) * (gain * inverse_noise_[i]));
    SetValue(weight, x, y, gain * gain * inverse_noise_[i]);
  }
  const double period_angstrom = box_lattice_.period_angstrom / box_size_ * padded_size_;
  FilteredImage image{
      .period_angstrom = static_cast<float>(period_angstrom),
      .radius = static_cast<int>(lattice_.BandOf(lattice_.chunks()) * period_angstrom + 2.01),
      // The image's mean is unknown. Leaving it out separately keeps the cropped weights smooth.
      .mean_weight = weight(0, 0).real()};
  filtered = Crop(image_window_, std::move(filtered));
  weight = Crop(lag_window_, std::move(weight));
  image.knots.reserve(image.Index(image.radius, image.radius) + 1);
  for (int y = -image.radius; y <= image.radius; ++y) {
    for (int x = -1; x <= image.radius; ++x) {
      const std::complex<float> value = ValueAt(filtered, x, y);
      image.knots.push_back({value.real(), value.imag(), ValueAt(weight, x, y).real()});
    }
  }
  return image;
}

}  // namespace thaw
