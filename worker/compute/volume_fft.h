#pragma once

// Between a cubic map and its transform on a SliceGrid. It skips the lines that padding or the
// band leave empty, which is most of them.

#include <complex>
#include <memory>
#include <span>
#include <vector>

#include "worker/compute/aligned_vector.h"
#include "worker/physics/slice_grid.h"

struct fftwf_plan_s;

namespace thaw {

using VolumeSpectrum = AlignedVector<std::complex<float>>;

// The kernel is exp(−2πi k·r), with r measured from voxel ⌊size/2⌋. Forward divides by size³, so
// that spectra do not depend on the sampling, and Inverse undoes Forward. Frequencies at or beyond
// Nyquist are zero. Thread-safe; uses all cores unless called from a parallel region.
class VolumeFft {
 public:
  // Without padding, up to `radius` cycles per box along each axis.
  VolumeFft(int size, int radius);
  // For slices up to `band` cycles per box, of the map padded to `period` voxels. Both directions
  // also undo the fading of the map's edges that trilinear interpolation causes.
  static VolumeFft ForSlices(int size, int period, double band);

  int size() const { return size_; }
  const SliceGrid& grid() const { return grid_; }
  // What both directions multiply the map by, along each axis.
  const std::vector<float>& gain() const { return gain_; }

  VolumeSpectrum Forward(std::span<const float> map) const;
  std::vector<float> Inverse(const VolumeSpectrum& spectrum) const;

 private:
  using Plan = std::shared_ptr<fftwf_plan_s>;
  struct Lines;

  VolumeFft(int size, int period, const SliceGrid& grid, bool for_slices);

  int size_;
  int period_;
  SliceGrid grid_;
  int reach_;                // The highest frequency along an axis that is not zero.
  std::vector<float> gain_;  // By voxel along an axis.
  std::vector<int> voxel_places_, frequency_places_;  // Within a period.
  Plan forward_, backward_, from_real_, to_real_;
};

}  // namespace thaw
