#include "worker/imaging/matched_filter.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "worker/compute/gemm.h"
#include "worker/compute/tune.h"
#include "worker/imaging/spectrum.h"

namespace thaw {
namespace {

// The transform of a unit window whose edges are raised cosines, each `roll_off` wide.
double WindowTransform(double cycles, double roll_off) {
  const auto sinc = [](double x) { return std::abs(x) < 1e-9 ? 1 : std::sin(kPi * x) / (kPi * x); };
  const double edge = roll_off * cycles;
  return sinc(cycles) * kPi / 4 * (sinc(edge + 0.5) + sinc(edge - 0.5));
}

// Cropping mixes neighbouring frequencies, so the box supplies a few shells beyond the band.
FrequencyLattice BoxLattice(int box_pixels, double pixel_angstrom, const FrequencyLattice& window) {
  const double box_angstrom = box_pixels * pixel_angstrom;
  const double band = window.BandOf(window.chunks()) + 2 / window.period_angstrom;
  return {box_angstrom, std::min(band, (box_pixels - 1) / 2 / box_angstrom)};
}

}  // namespace

MatchedFilter::MatchedFilter(int box_pixels, double pixel_angstrom,
                             std::span<const double> noise_spectrum, FrequencyLattice lattice)
    : lattice_(std::move(lattice)),
      box_lattice_(BoxLattice(box_pixels, pixel_angstrom, lattice_)),
      image_window_(MakeWindow(0)),
      // Lags r and r − window alias, so each gets half the weight where they are equally likely.
      lag_window_(MakeWindow(TUNE(ROLL, 0.25))) {
  for (const auto [x, y] : box_lattice_.points) {
    inverse_noise_.push_back(1 / InterpolateShells(noise_spectrum, std::hypot(x, y)));
  }
}

MatchedFilter::Window MatchedFilter::MakeWindow(double roll_off) const {
  const double ratio = lattice_.period_angstrom / box_lattice_.period_angstrom;
  Window window;
  for (int to = 0; to <= lattice_.radius; ++to) {
    for (int from = -box_lattice_.radius; from <= box_lattice_.radius; ++from) {
      window.rows.push_back(WindowTransform(to - from * ratio, roll_off));
    }
  }
  for (int from = -box_lattice_.radius; from <= box_lattice_.radius; ++from) {
    for (int to = -lattice_.radius; to <= lattice_.radius; ++to) {
      window.columns.push_back(WindowTransform(to - from * ratio, roll_off));
    }
  }
  return window;
}

AlignedVector<float> MatchedFilter::Crop(const Window& window,
                                         const std::vector<float>& plane) const {
  const int box_side = 2 * box_lattice_.radius + 1;
  const int rows = lattice_.radius + 1;
  const int columns = 2 * lattice_.radius + 1;
  std::vector<float> half(rows * box_side);
  std::vector<float> cropped(rows * columns);
  Multiply(rows, box_side, box_side, window.rows.data(), plane.data(), half.data());
  Multiply(rows, columns, box_side, half.data(), window.columns.data(), cropped.data());
  AlignedVector<float> values(lattice_.frequencies.x.size());
  for (size_t i = 0; i < lattice_.points.size(); ++i) {
    const auto [x, y] = lattice_.points[i];
    // Every point but the origin also stands for its mirror image.
    values[i] = (i == 0 ? 1 : 2) * cropped[y * columns + x + lattice_.radius];
  }
  return values;
}

FilteredImage MatchedFilter::Apply(const HalfSpectrum& spectrum, const Ctf& ctf) const {
  const int side = 2 * box_lattice_.radius + 1;
  const int origin = side * side / 2;
  std::vector<float> real(side * side), imaginary(side * side), weight(side * side);
  const CtfFunction transfer(ctf);
  for (size_t i = 0; i < box_lattice_.points.size(); ++i) {
    const auto [x, y] = box_lattice_.points[i];
    const float gain = transfer(box_lattice_.frequencies.x[i], box_lattice_.frequencies.y[i]);
    const std::complex<float> value = ValueAt(spectrum, x, y) * (gain * inverse_noise_[i]);
    const int offset = y * side + x;
    real[origin + offset] = real[origin - offset] = value.real();
    imaginary[origin + offset] = value.imag();
    imaginary[origin - offset] = -value.imag();
    weight[origin + offset] = weight[origin - offset] = gain * gain * inverse_noise_[i];
  }
  FilteredImage image{Crop(image_window_, real), Crop(image_window_, imaginary),
                      Crop(lag_window_, weight)};
  // The image's mean is unknown. Leaving it out only now keeps the cropped weights smooth.
  image.weight[0] -= weight[origin];
  return image;
}

}  // namespace thaw
