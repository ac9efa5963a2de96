#include "worker/stages/simulate/camera.h"

#include <algorithm>
#include <cmath>

#include "proto/simulate.pb.h"
#include "worker/compute/cpu/exposure.h"

namespace thaw::simulate {
namespace {

constexpr double kDiscRadiusBoxes = 5.0 / 16;

// Noise from the ice itself: five times the shot noise's power at the lowest frequencies.
double IcePower(double k_per_angstrom) { return 1 + 4 / (1 + std::pow(k_per_angstrom / 0.03, 2)); }

}  // namespace

Camera::Camera(const SimulateOptions& options)
    : options_(options), box_(options.box_pixels()), fft_(box_) {
  if (options.noise() != SimulateOptions::ICE) return;
  const auto power = [&](int x, int y) {
    return IcePower(std::hypot(std::min(x, box_ - x), std::min(y, box_ - y)) /
                    (box_ * options.pixel_angstrom()));
  };
  double total = 0;
  for (int i = 0; i < box_ * box_; ++i) total += power(i % box_, i / box_);
  // This keeps the variance, and undoes the gain of the two transforms.
  for (int y = 0; y < box_; ++y) {
    for (int x = 0; x <= box_ / 2; ++x)
      ice_filter_.push_back(std::sqrt(power(x, y) / total) / box_);
  }
}

double Camera::VarianceInDisc(std::span<const float> image) const {
  const double radius = kDiscRadiusBoxes * box_ - 1e-6;
  const int centre = box_ / 2;
  double count = 0, sum = 0, squares = 0;
  for (int y = -static_cast<int>(radius); y <= radius; ++y) {
    const int reach = std::sqrt(radius * radius - y * y);
    const float* middle = &image[(centre + y) * box_ + centre];
    count += 2 * reach + 1;
#pragma omp simd reduction(+ : sum, squares)
    for (int x = -reach; x <= reach; ++x) {
      sum += middle[x];
      squares += double{middle[x]} * middle[x];
    }
  }
  return squares / count - std::pow(sum / count, 2);
}

void Camera::Expose(const Specimen& specimen, const Truth& truth, std::span<float> image) const {
  if (truth.content == Content::kNothing) {
    std::ranges::fill(image, 0.0F);
    return;
  }
  HalfSpectrum spectrum = truth.content == Content::kClump
                              ? specimen.Clump(truth.seed)
                              : specimen.Project(RotationOf(truth.pose));
  const double pixel = options_.pixel_angstrom();
  const int centre = box_ / 2;
  cpu::ApplyOptics(CtfOf(truth, options_), pixel, centre - truth.pose.origin_x_angstrom / pixel,
                   centre - truth.pose.origin_y_angstrom / pixel, spectrum);
  const AlignedVector<float> signal = fft_.InverseAboutCorner(std::move(spectrum));
  const double variance = VarianceInDisc(signal);
  const float gain = variance > 0 ? std::sqrt(truth.snr / variance) : 0;
#pragma omp simd
  for (size_t i = 0; i < signal.size(); ++i) image[i] = gain * signal[i];
}

void Camera::AddNoise(const Truth& truth, std::span<float> image) const {
  if (options_.noise() == SimulateOptions::NONE) return;
  AlignedVector<float> noise(image.size());
  cpu::FillNormal(truth.seed, noise);
  if (!ice_filter_.empty()) {
    HalfSpectrum spectrum = fft_.ForwardAboutCorner(std::move(noise));
    for (size_t i = 0; i < ice_filter_.size(); ++i) spectrum.values[i] *= ice_filter_[i];
    noise = fft_.InverseAboutCorner(std::move(spectrum));
  }
#pragma omp simd
  for (size_t i = 0; i < image.size(); ++i) image[i] += noise[i];
}

}  // namespace thaw::simulate
