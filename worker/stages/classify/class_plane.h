#pragma once

// A class's transform, padded twofold. It is plane z = 0 of a SliceGrid, so turning and inserting
// use the same weights as in three dimensions.

#include <complex>
#include <span>
#include <vector>

#include "worker/compute/back_projector.h"

namespace thaw::classify {

// Thread-safe. Images span the particles' box, and have the same values whatever their size.
class ClassPlane {
 public:
  // For images of `size` pixels, with frequencies up to `band`.
  ClassPlane(int box_pixels, int size, double band);

  // Only plane 0 is used.
  const SliceGrid& grid() const { return grid_; }

  std::vector<std::complex<float>> Transform(std::span<const float> image) const;

  // What an image turned by `turn` shows at frequency (x, y).
  std::complex<float> ValueAt(std::span<const std::complex<float>> plane, const Rotation& turn,
                              float x, float y) const;

  // The reverse, for sums of ctf · image and ctf² at each of the frequencies.
  void Insert(const SliceFrequencies& frequencies, std::span<const VoxelSum> terms,
              const Rotation& turn, GridSums& sums) const;

  // The image of the sums' quotient. `damping` is a share of each shell's mean weight.
  std::vector<float> Quotient(GridSums sums, double damping) const;

 private:
  // Calls visit(index in the image, index in the padded one, what makes up for interpolation).
  void ForEachPixel(const auto& visit) const;

  int box_pixels_, size_;
  SliceGrid grid_;
  ImageFft fft_;
  std::vector<float> gains_;
};

}  // namespace thaw::classify
