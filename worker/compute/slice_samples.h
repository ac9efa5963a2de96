#pragma once

// Images as samples of central slices: what back-projection and the fit of a basis work on.

#include <span>
#include <vector>

#include "worker/compute/aligned_vector.h"
#include "worker/compute/fft.h"
#include "worker/physics/ctf.h"
#include "worker/physics/pose.h"

namespace thaw {

// One of each pair ±k of an image's frequencies, in cycles per box. They come in tiles of 4 × 4,
// so that neighbours in the list are neighbours in a grid.
struct SliceFrequencies {
  static constexpr int kMultiple = 16;

  // Those up to `band`, and below Nyquist along each axis. Zero comes first, if at all.
  SliceFrequencies(int box_pixels, double band, bool with_zero);

  // Filled up to a multiple of kMultiple with zeros, whose samples are all zero.
  int size() const { return x.size(); }

  int box_pixels;
  double band;
  int count = 0;  // Without the filling.
  AlignedVector<float> x, y;
  std::vector<int> spectrum_index;  // Into HalfSpectrum::values.
};

// The model is real + i · imaginary = transfer · (the volume's transform) + noise. Zero frequency
// is its own mirror image, so its three members are divided by √2.
struct SliceSample {
  float real = 0, imaginary = 0, transfer = 0, unused = 0;
};

// Thread-safe.
class ImageSampler {
 public:
  enum class Scale {
    kAsStored,
    kUnitNoise,  // Divided by the image's own noise, judged from neighbouring pixels.
  };

  ImageSampler(SliceFrequencies frequencies, double pixel_angstrom, Scale scale);

  const SliceFrequencies& frequencies() const { return frequencies_; }

  // Subtracts the level of the image's border, and centres the particle. Returns the
  // deviation of its noise, or 0 for a blank image, whose samples are all zero.
  float Sample(std::span<const float> image, const Ctf& ctf, const Pose& pose,
               std::span<SliceSample> samples) const;

 private:
  SliceFrequencies frequencies_;
  double pixel_angstrom_;
  Scale scale_;
  ImageFft fft_;
};

}  // namespace thaw
