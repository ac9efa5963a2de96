#pragma once

// From an image as stored to the plain one that stages see. io/aberrations.h has the model.
//
// 1. A phase flip is undone, and so is a premultiplication.
// 2. If the box, pixel size or magnification differs, the image's transform is evaluated at the
//    frequencies of the common grid, to about 0.1%. White noise keeps its variance.
//    Over the same view, and without magnification, that is an exact crop.
// 3. The odd phase, which includes beam tilt, is removed.
//
// Even Zernike terms go into the Ctf instead.

#include <complex>
#include <optional>
#include <vector>

#include "worker/compute/fft.h"
#include "worker/io/particle_table.h"

namespace thaw::particles {

// For one optics group and stored box. Thread-safe.
class ImageRestorer {
 public:
  ImageRestorer(const io::OpticsGroup& group, int stored_box_pixels, int box_pixels,
                double pixel_angstrom);

  Ctf PlainCtf(const Ctf& stated) const { return io::WithEvenTerms(stated, even_); }
  Pose PlainPose(const Pose& stated) const {
    return io::Magnified(stated, group_.aberrations.magnification);
  }

  bool changes_images() const { return fft_.has_value(); }

  // `ctf` is the plain one.
  void Restore(const Ctf& ctf, std::vector<float>& image) const;

 private:
  void UndoFilter(const Ctf& ctf, HalfSpectrum& spectrum) const;
  HalfSpectrum Cropped(const HalfSpectrum& stored) const;
  HalfSpectrum Resample(const std::vector<float>& image) const;

  io::OpticsGroup group_;
  io::ZernikeSum even_;
  int stored_box_, box_;
  double pixel_angstrom_;
  bool resamples_;
  bool only_crops_;
  int padded_box_ = 0;
  // Each is there only if needed.
  std::optional<ImageFft> stored_fft_, padded_fft_, fft_;
  std::vector<float> window_;                 // Along either axis of the stored image.
  std::vector<std::complex<float>> unphase_;  // For each frequency of the result.
};

}  // namespace thaw::particles
