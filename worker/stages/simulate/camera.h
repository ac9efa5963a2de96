#pragma once

// From a projection to an image. The signal-to-noise ratio is that of Giraldo-Barreto et al.
// (2021): the variance of the image before noise, within a disc of 5/16 of the box about its
// centre, over the noise's. The noise has variance 1, as in RELION's normalised particles.

#include <span>
#include <vector>

#include "worker/compute/fft.h"
#include "worker/stages/simulate/specimen.h"
#include "worker/stages/simulate/truth.h"

namespace thaw::simulate {

// Thread-safe. Keeps a reference to the options.
class Camera {
 public:
  explicit Camera(const SimulateOptions& options);

  void Expose(const Specimen& specimen, const Truth& truth, std::span<float> image) const;
  void AddNoise(const Truth& truth, std::span<float> image) const;

 private:
  double VarianceInDisc(std::span<const float> image) const;

  const SimulateOptions& options_;
  int box_;
  ImageFft fft_;
  std::vector<float> ice_filter_;  // Laid out as a HalfSpectrum.
};

}  // namespace thaw::simulate
