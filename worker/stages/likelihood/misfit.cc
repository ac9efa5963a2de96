#include "worker/stages/likelihood/misfit.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/compute/spectrum.h"
#include "worker/physics/log_sum.h"
#include "worker/stages/likelihood/search_plan.h"

namespace thaw::likelihood {
namespace {

// Where the bands end, in units of the search's first, and how foreign density is spread over them.
constexpr std::array<double, Misfit::kBands> kBandEnds = {0.6, 1.3, 3};
constexpr std::array<double, Misfit::kBands> kBandShares = {0.35, 0.4, 0.25};
// Of the logarithm of an image's noise power in these bands, which varies with the ice.
constexpr double kNoiseLevelSigma = 0.1;
// The footprint is where the projection, blurred by this share of the lever, exceeds this share of
// its peak.
constexpr double kFootprintBlur = 0.2;
constexpr float kFootprintLevel = 0.08F;

}  // namespace

double Misfit::LogLikelihood(double share) const {
  double total = -HUGE_VAL;
  for (int step = -4; step <= 4; ++step) {
    const double deviations = 0.75 * step;
    const double noise = std::exp(deviations * kNoiseLevelSigma);
    double nats = -deviations * deviations / 2;
    for (int band = 0; band < kBands; ++band) {
      if (freedom[band] <= 0) continue;
      const double variance = noise + share * signal2 * kBandShares[band] / freedom[band];
      nats -= (freedom[band] * std::log(variance) + chi2[band] / variance) / 2;
    }
    total = LogAddExp(total, nats);
  }
  return total;
}

double Misfit::Share() const {
  const double excess =
      std::reduce(chi2.begin(), chi2.end()) - std::reduce(freedom.begin(), freedom.end());
  return excess / std::max(signal2, 1.0F);
}

MisfitMeter::MisfitMeter(const Settings& settings, const Calibration& calibration,
                         const Survey& survey)
    : lattice_(FrequencyLattice::Square(
          settings.box_pixels * settings.pixel_angstrom,
          std::min(kBandEnds.back() * CoarseBand(survey), 1 / calibration.band_limit_angstrom))),
      size_(FastFftSize(2 * std::hypot(lattice_.points.back().x, lattice_.points.back().y) + 4)),
      fft_(size_) {
  for (size_t i = 0; i < lattice_.points.size(); ++i) {
    const auto [x, y] = lattice_.points[i];
    const double k = lattice_.Magnitude(i);
    whitening_.push_back(
        i == 0 ? 0
               : 1 / std::sqrt(InterpolateShells(calibration.noise_spectrum, std::hypot(x, y))));
    smoothing_.push_back(
        std::exp(-std::pow(2 * kPi * k * kFootprintBlur * survey.lever_angstrom, 2) / 2));
    shell_.push_back(ShellOf(x, y));
    band_.push_back(
        std::lower_bound(kBandEnds.begin(), kBandEnds.end() - 1, k / CoarseBand(survey)) -
        kBandEnds.begin());
  }
}

std::vector<float> MisfitMeter::Footprint(std::span<const std::complex<float>> projection) const {
  HalfSpectrum smooth(size_);
  for (size_t i = 0; i < projection.size(); ++i) {
    SetValue(smooth, lattice_.points[i].x, lattice_.points[i].y, projection[i] * smoothing_[i]);
  }
  std::vector<float> footprint = fft_.Inverse(std::move(smooth));
  const float level = kFootprintLevel * std::ranges::max(footprint);
  for (float& value : footprint)
    value = level > 0 ? std::clamp(value / level - 0.5F, 0.0F, 1.0F) : 1;
  return footprint;
}

Residual MisfitMeter::Measure(const HalfSpectrum& spectrum, const ModelBlock& block, int lane,
                              const Pose& pose, const Ctf& ctf) const {
  std::vector<std::complex<float>> signal = Project(block, lane, lattice_, pose);
  const std::vector<float> footprint = Footprint(signal);
  ApplyCtf(ctf, lattice_, signal);
  const auto image = [&](size_t i) {
    return ValueAt(spectrum, lattice_.points[i].x, lattice_.points[i].y) * whitening_[i];
  };
  double correlation = 0, norm = 1e-30;
  for (size_t i = 0; i < signal.size(); ++i) {
    signal[i] *= whitening_[i];
    correlation += (image(i) * std::conj(signal[i])).real();
    norm += std::norm(signal[i]);
  }
  const float contrast = std::max(correlation / norm, 0.0);

  HalfSpectrum left(size_);
  for (size_t i = 0; i < signal.size(); ++i) {
    SetValue(left, lattice_.points[i].x, lattice_.points[i].y, image(i) - contrast * signal[i]);
  }
  std::vector<float> pixels = fft_.Inverse(std::move(left));
  double squares = 0, fourths = 0;
  for (size_t i = 0; i < pixels.size(); ++i) {
    pixels[i] *= footprint[i];
    squares += footprint[i] * footprint[i];
    fourths += std::pow(footprint[i] * footprint[i], 2);
  }
  const HalfSpectrum windowed = fft_.Forward(pixels), window = fft_.Forward(footprint);
  const double freedom = 2 * squares * squares / fourths / pixels.size();  // Of one point.

  Residual residual{{.signal2 = static_cast<float>(2 * contrast * contrast * norm)},
                    std::vector<double>(shell_.back() + 1)};
  std::vector<int> count(residual.power.size());
  for (size_t i = 1; i < signal.size(); ++i) {
    // What the image's mean and the contrast took of the noise is put back.
    const auto [x, y] = lattice_.points[i];
    const double power = (std::norm(ValueAt(windowed, x, y)) + std::norm(ValueAt(window, x, y))) /
                             (squares * pixels.size()) +
                         std::norm(signal[i]) / norm / freedom;
    residual.misfit.chi2[band_[i]] += freedom * power;
    residual.misfit.freedom[band_[i]] += freedom;
    residual.power[shell_[i]] += (power - residual.power[shell_[i]]) / ++count[shell_[i]];
  }
  return residual;
}

}  // namespace thaw::likelihood
