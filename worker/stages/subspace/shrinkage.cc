#include "worker/stages/subspace/shrinkage.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/imaging/map_filters.h"

namespace thaw::subspace {
namespace {

constexpr float kLeastRatio = 1e-3F;  // Of signal to noise, so that no shell is shut for good.
constexpr float kGreatestRatio = 1e3F;
constexpr double kFadedRatio = 0.15;   // Like an FSC of 0.143.
constexpr double kEnvelopeBlur = 0.3;  // In typical wavelengths of the signal.
// The filter is computed for envelopes of 1, 1/5, 1/25 and so on, and interpolated between them.
constexpr int kLevels = 4;
constexpr float kLevelStep = 5;

void MultiplyBy(Map& map, const Map& mask) {
#pragma omp simd
  for (size_t i = 0; i < map.size(); ++i) map[i] *= mask[i];
}

// With a triangular window that widens with frequency.
std::vector<double> Smoothed(const std::vector<double>& shells) {
  std::vector<double> result(shells.size());
  for (int shell = 0; shell < std::ssize(shells); ++shell) {
    const double width = 1.5 + shell / 8.0;
    for (int other = 0; other < std::ssize(shells); ++other) {
      result[shell] += std::max(0.0, width - std::abs(other - shell)) * shells[other];
    }
  }
  return result;
}

}  // namespace

// Of the two halves' whitened evidence, seen through an envelope.
struct Shrinker::Agreement {
  std::array<VolumeSpectrum, 2> spectra;
  std::vector<float> ratio;  // Signal to noise in one half, by shell, where the envelope is 1.
  int signal_band = 0;
};

Shrinker::Shrinker(int size)
    : last_(size / 2 - 1), fft_(size, last_), shells_(fft_.grid().voxels(), last_ + 1) {
  ForEachVoxel(fft_.grid(), last_ + 0.499, [&](int index, int x, int y, int z) {
    shells_[index] = ShellOf(fft_.grid(), x, y, z);
  });
}

Weights Shrinker::MakeWeights(std::vector<float> voxels) const {
  std::vector<double> sums(last_ + 2);
  std::vector<int> counts(last_ + 2);
  for (size_t i = 0; i < voxels.size(); ++i) {
    if (shells_[i] > last_) voxels[i] = 0;
    sums[shells_[i]] += voxels[i];
    ++counts[shells_[i]];
  }
  // No image measures zero frequency. Its neighbours' weight makes it follow them gently.
  sums[0] = voxels[fft_.grid().Index(0, 0, 0)] = sums[1] / counts[1];
  Weights weights{std::move(voxels), std::vector<float>(last_ + 2)};
  for (int shell = 0; shell <= last_ + 1; ++shell) {
    const double least = shell > 0 ? 0.01 * weights.shells[shell - 1] : 0;
    weights.shells[shell] = std::max(sums[shell] / counts[shell], least);
  }
  return weights;
}

double Shrinker::Product(const VolumeSpectrum& a, const VolumeSpectrum& b,
                         const std::vector<float>& weights) const {
  const int plane = fft_.grid().plane();
  const float* first = reinterpret_cast<const float*>(a.data());
  const float* second = reinterpret_cast<const float*>(b.data());
  double total = 0;
  for (int z = 0; z <= last_; ++z) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = z * plane; i < (z + 1) * plane; ++i) {
      sum += weights[i] * first[2 * i] * second[2 * i] +
             weights[i] * first[2 * i + 1] * second[2 * i + 1];
    }
    total += z == 0 ? sum / 2 : sum;
  }
  return total;
}

Map Shrinker::Quotient(const VolumeSpectrum& evidence, const Weights& weights,
                       const std::vector<float>& precision, float factor) const {
  VolumeSpectrum spectrum(evidence.size());
  for (size_t i = 0; i < spectrum.size(); ++i) {
    if (shells_[i] > last_) continue;
    spectrum[i] = evidence[i] * (1 / (weights.voxels[i] + factor * precision[shells_[i]]));
  }
  return fft_.Inverse(spectrum);
}

Map Shrinker::Plain(const VolumeSpectrum& evidence, const Weights& weights, double band,
                    const Map& mask) const {
  // The constant keeps down the lowest frequencies, which the CTF hardly passes.
  const float constant = 0.05F * std::ranges::max(weights.shells);
  std::vector<float> precision(last_ + 1);
  for (int shell = 0; shell <= last_; ++shell) {
    precision[shell] = weights.shells[shell] * std::pow(shell / band, 4) + constant;
  }
  Map map = Quotient(evidence, weights, precision, 1);
  MultiplyBy(map, mask);
  return map;
}

Shrinker::Agreement Shrinker::Compare(const std::array<Map, 2>& whitened,
                                      const Map& envelope) const {
  Agreement agreement;
  Map window(envelope.size());
  std::ranges::transform(envelope, window.begin(), [](float value) { return std::sqrt(value); });
  for (int half = 0; half < 2; ++half) {
    Map map = whitened[half];
    MultiplyBy(map, window);
    agreement.spectra[half] = fft_.Forward(map);
  }
  std::vector<double> shared(last_ + 2);
  std::vector<double> noise(last_ + 2);
  for (size_t i = 0; i < shells_.size(); ++i) {
    const std::complex<float> a = agreement.spectra[0][i];
    const std::complex<float> b = agreement.spectra[1][i];
    shared[shells_[i]] += a.real() * b.real() + a.imag() * b.imag();
    noise[shells_[i]] += (std::pow(a.real() - b.real(), 2) + std::pow(a.imag() - b.imag(), 2)) / 2;
  }
  shared.pop_back();
  noise.pop_back();
  shared = Smoothed(shared);
  noise = Smoothed(noise);

  // The window passes the noise in proportion to Σ envelope, and the signal to Σ envelope².
  const double concentration =
      std::accumulate(envelope.begin(), envelope.end(), 0.0) /
      std::inner_product(envelope.begin(), envelope.end(), envelope.begin(), 0.0);
  for (int shell = 0; shell <= last_; ++shell) {
    const double ratio = noise[shell] > 0 ? shared[shell] / noise[shell] : 0;
    agreement.ratio.push_back(
        std::clamp<float>(ratio * concentration, kLeastRatio, kGreatestRatio));
    if (ratio > kFadedRatio) agreement.signal_band = shell;
  }
  return agreement;
}

Prior Shrinker::LearnPrior(const std::array<const VolumeSpectrum*, 2>& evidence,
                           const std::array<Weights, 2>& weights, const Map& mask) const {
  std::array<Map, 2> whitened;
  for (int half = 0; half < 2; ++half) {
    VolumeSpectrum spectrum = *evidence[half];
    for (size_t i = 0; i < spectrum.size(); ++i) {
      const float weight = weights[half].voxels[i] + 0.05F * weights[half].shells[shells_[i]];
      spectrum[i] *= shells_[i] > last_ ? 0 : 1 / std::sqrt(weight);
    }
    whitened[half] = fft_.Inverse(spectrum);
  }

  // Where is the signal? Filter it as if it filled the mask, and see where the halves agree.
  Agreement agreement = Compare(whitened, mask);
  std::vector<float> gains(last_ + 2);
  double freedom = 0;
  double spread = 0;
  for (int shell = 0; shell <= last_; ++shell) {
    gains[shell] = agreement.ratio[shell] / (1 + agreement.ratio[shell]);
    freedom += std::pow(gains[shell] * shell, 2);
    spread += std::pow(gains[shell] * shell * shell, 2);
  }
  std::array<Map, 2> filtered;
  for (int half = 0; half < 2; ++half) {
    VolumeSpectrum& spectrum = agreement.spectra[half];
    for (size_t i = 0; i < spectrum.size(); ++i) spectrum[i] *= gains[shells_[i]];
    filtered[half] = fft_.Inverse(spectrum);
  }
  MultiplyBy(filtered[0], filtered[1]);
  const double wavelength = fft_.size() / std::sqrt(spread / freedom);
  Prior prior;
  prior.envelope =
      Blurred({fft_.size(), 1, std::move(filtered[0])}, kEnvelopeBlur * wavelength).values;
  // Negative values are noise, and show how much could hide anywhere.
  const auto [lowest, peak] = std::ranges::minmax(prior.envelope);
  const float floor = std::max({0.003F * peak, -0.3F * lowest, 1e-30F});
  for (float& value : prior.envelope)
    value = (std::max(value, 0.0F) + floor) / (std::max(peak, 0.0F) + floor);

  Map window = prior.envelope;
  MultiplyBy(window, mask);
  agreement = Compare(whitened, window);
  prior.signal_band = agreement.signal_band;
  for (int shell = 0; shell <= last_; ++shell) {
    prior.precision.push_back(std::sqrt(weights[0].shells[shell]) *
                              std::sqrt(weights[1].shells[shell]) / agreement.ratio[shell]);
  }
  return prior;
}

Map Shrinker::Adaptive(const VolumeSpectrum& evidence, const Weights& weights, const Prior& prior,
                       const Map& mask) const {
  Map result(mask.size());
  for (int level = 0; level < kLevels; ++level) {
    const float factor = std::pow(kLevelStep, level);
    const Map map = Quotient(evidence, weights, prior.precision, factor);
    // Linear in the envelope, which is exact where the signal is weak. The last level serves below
    // itself.
    const float below = level + 1 < kLevels ? 1 / kLevelStep : -1e9F;
    const float rise = 1 / (1 - below);
#pragma omp simd
    for (size_t i = 0; i < map.size(); ++i) {
      const float relative = prior.envelope[i] * factor;
      const float share =
          std::min((relative - below) * rise, (kLevelStep - relative) * (1 / (kLevelStep - 1)));
      result[i] += std::max(share, 0.0F) * mask[i] * map[i];
    }
  }
  return result;
}

}  // namespace thaw::subspace
