#pragma once

// Turns noisy evidence about one volume U into an estimate. Evidence is a spectrum B = H·U + noise,
// where the weight H and the variance of the noise are both proportional to Σ ctf²/noise power.

#include <array>
#include <cstdint>
#include <vector>

#include "worker/compute/volume_fft.h"
#include "worker/stages/subspace/model.h"

namespace thaw::subspace {

struct Weights {
  std::vector<float> voxels;  // H.
  std::vector<float> shells;  // Its means.
};

// The variance of U at x and k is taken to be envelope(x) / precision(|k|).
struct Prior {
  std::vector<float> precision;  // By shell.
  Map envelope;                  // At most 1.
  int signal_band = 0;           // In cycles per box.
};

// The spectra of one frame's maps, without padding. Thread-safe.
class Shrinker {
 public:
  explicit Shrinker(int size);

  const VolumeFft& fft() const { return fft_; }

  // Zeroes what lies beyond the last shell.
  Weights MakeWeights(std::vector<float> voxels) const;

  // Σ H · Re(a · conj b) over half the voxels: the sum over the particles of their products.
  double Product(const VolumeSpectrum& a, const VolumeSpectrum& b,
                 const std::vector<float>& weights) const;

  // A fixed low-pass filter, which lets one half set learn nothing from the other.
  Map Plain(const VolumeSpectrum& evidence, const Weights& weights, double band,
            const Map& mask) const;

  // From what the two half sets share.
  Prior LearnPrior(const std::array<const VolumeSpectrum*, 2>& evidence,
                   const std::array<Weights, 2>& weights, const Map& mask) const;

  // A Wiener filter that follows the prior's envelope from place to place.
  Map Adaptive(const VolumeSpectrum& evidence, const Weights& weights, const Prior& prior,
               const Map& mask) const;

 private:
  struct Agreement;

  // B / (H + factor · precision).
  Map Quotient(const VolumeSpectrum& evidence, const Weights& weights,
               const std::vector<float>& precision, float factor) const;
  Agreement Compare(const std::array<Map, 2>& whitened, const Map& envelope) const;

  int last_;  // Shell.
  VolumeFft fft_;
  std::vector<uint8_t> shells_;  // By voxel; last_ + 1 in the corners.
};

}  // namespace thaw::subspace
