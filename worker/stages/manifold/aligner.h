#pragma once

// Brings a direction's images into its frame, and masks them.
//
// The published way keeps the whole image, low-passed and at unit variance, and takes the CTF for
// round. Ours first subtracts the consensus as seen from the particle's own pose, at its own
// contrast and through its own CTF. That leaves neither defocus nor the width of the direction to
// pass for a motion. The rest is whitened, and images that are not of the molecule are dropped.

#include <span>
#include <vector>

#include "worker/stages/manifold/directions.h"
#include "worker/stages/manifold/nlsa.h"
#include "worker/stages/manifold/setting.h"

namespace thaw::manifold {

struct AlignedImages {
  Stack stack;
  std::vector<int64_t> rows;
  float contrast = 0;  // Their mean, against the consensus.
};

// Thread-safe.
class Aligner {
 public:
  // The setting must outlive this.
  Aligner(const Setting& setting, std::vector<Rotation> group);

  // Of the aligned images, in pixels.
  int size() const { return size_; }

  absl::StatusOr<AlignedImages> Align(const Inputs& inputs, const particles::Batch& batch,
                                      const Rotation& frame) const;

  // The image of a spectrum like those of the stack.
  std::vector<float> Image(std::span<const float> spectrum) const;

  // Wiener-filtered spectra, as frames of the whole molecule with its protein bright.
  std::vector<float> Frames(std::span<const float> spectra, const AlignedImages& images,
                            const Rotation& frame) const;

 private:
  struct Fit;

  std::vector<float> Mask(const Rotation& frame) const;
  Fit Subtract(const Rotation& pose, std::span<const SliceSample> samples,
               std::span<std::complex<float>> residual) const;
  void Turn(std::span<const std::complex<float>> spectrum, const PlaneMap& map,
            std::span<const float> mask, float* turned) const;
  static std::vector<int> Screen(std::span<const Fit> fits);

  const Setting& setting_;
  std::vector<Rotation> group_;
  ImageSampler sampler_;
  int count_;  // Of the frequencies.
  int size_;
  ImageFft fft_, fine_fft_;
  // By frequency: the filter, and the noise's power.
  std::vector<float> weights_, noise_;
};

}  // namespace thaw::manifold
