#pragma once

// Fourier filters and masks for cubic maps.

#include <cmath>
#include <span>
#include <vector>

#include "worker/compute/volume_fft.h"
#include "worker/physics/volume.h"

namespace thaw {

inline int ShellOf(const SliceGrid& grid, int x, int y, int z) {
  return std::lrint(std::sqrt(static_cast<float>(x * x + y * y + z * z)) / grid.padding);
}

// Re Σ a · conj(b) over each whole shell from 0 to `last`, of spectra without padding.
std::vector<double> ShellProducts(const SliceGrid& grid, const VolumeSpectrum& a,
                                  const VolumeSpectrum& b, int last);

// The Fourier shell correlation, for the shells 0 … size/2.
std::vector<double> ShellCorrelation(const Volume& a, const Volume& b);

// The same box on another number of voxels, by cropping or padding the transform.
Volume Resampled(const Volume& map, int size);

// Each shell times its gain. What lies beyond the last is removed.
Volume FilteredByShell(const Volume& map, const std::vector<float>& gains);

// Convolved with a Gaussian. The map wraps around.
Volume Blurred(const Volume& map, double sigma_angstrom);

// 1 within the box's inscribed sphere, with a cosine edge of three voxels outside it.
Volume SphereMask(int size, double voxel_angstrom);

// A generous, soft mask around the density of a map whose protein is positive.
Volume SolventMask(const Volume& map);

// Positive if the map's protein is denser than its solvent: the third moment of its middle.
double Skew(const Volume& map);

}  // namespace thaw
