#pragma once

// What a projection leaves unexplained in an image. Only the molecule's footprint is looked at, so
// neighbouring particles do not count.

#include <array>
#include <span>
#include <vector>

#include "worker/compute/fft.h"
#include "worker/stages/likelihood/particle_search.h"

namespace thaw::likelihood {

struct Misfit {
  static constexpr int kBands = 3;

  // Up to a constant, if the image also holds random density with this share of the projection's
  // power. The level of the noise is taken to be uncertain.
  double LogLikelihood(double share) const;
  // The power beyond the noise's, over the projection's. It is noisy for a faint particle.
  double Share() const;

  float signal2 = 0;  // The projection's power, in units of the noise.
  // Under noise alone, each band's chi2 has this many degrees of freedom.
  std::array<float, kBands> chi2{}, freedom{};
};

struct Residual {
  Misfit misfit;
  std::vector<double> power;  // By shell, over the noise's, within the footprint.
};

// Thread-safe.
class MisfitMeter {
 public:
  MisfitMeter(const Settings& settings, const Calibration& calibration, const Survey& survey);

  // `spectrum` is what PrepareSpectrum made. The contrast is fitted.
  Residual Measure(const HalfSpectrum& spectrum, const ModelBlock& block, int lane,
                   const Pose& pose, const Ctf& ctf) const;

 private:
  // Soft, from 0 to 1.
  std::vector<float> Footprint(std::span<const std::complex<float>> projection) const;

  FrequencyLattice lattice_;
  int size_;
  ImageFft fft_;
  // By point of the lattice.
  std::vector<float> whitening_, smoothing_;
  std::vector<int> shell_, band_;
};

}  // namespace thaw::likelihood
