#pragma once

// What is learned from the consensus map before any direction is embedded. Images are in units of
// their own noise and keep their sign, and a slice of a spectrum is an image's transform without
// its CTF. Frequencies are in cycles per box.

#include <span>
#include <vector>

#include "worker/compute/volume_fft.h"
#include "worker/stages/reconstruct/slices.h"
#include "worker/stages/reconstruct/volumes.h"

namespace thaw::manifold {

using reconstruct::Slices;

struct Setting {
  static constexpr double kPadding = 1.5;

  SliceGrid grid() const { return SliceGrid::Covering(band, kPadding); }
  // Without zero frequency, which the normalisation of images has made arbitrary.
  ImageSampler SamplerUpTo(int frequency) const {
    return {SliceFrequencies(box_pixels, frequency, false), pixel_angstrom,
            ImageSampler::Scale::kUnitNoise};
  }

  int box_pixels = 0;
  double pixel_angstrom = 0;
  bool published = false;
  bool focused = false;  // The mask is the user's.
  int sign = 1;          // −1 if protein is dark.
  int band = 0;          // Of the shared model.
  int view_band = 0;     // Of the directions' images.
  // By shell up to the band: the noise's power, the mean CTF², and a weight up to 1 for the shells
  // in which a motion should show best.
  std::vector<double> noise, gain, emphasis;
  VolumeSpectrum mean, mask_spectrum;  // On the grid.
  Volume mask;
};
THAW_FIELDS(Setting, box, pixel, published, focused, sign, band, view_band, noise, gain, emphasis,
            mean, mask_spectrum, mask)

// The side of a consensus map that will do. `band` is the user's, or 0.
int ConsensusSize(int box_pixels, int band);

// Completes a setting that has its first five members, the mask if it is the user's, and the view
// band if that is. `sample` is a few hundred particles.
absl::Status Calibrate(const Inputs& inputs, const particles::Batch& sample,
                       const Volume& consensus, Setting& setting);

// The central slice at the frequencies, by trilinear interpolation.
void CutSlice(const SliceGrid& grid, const VolumeSpectrum& spectrum,
              const SliceFrequencies& frequencies, const Rotation& rotation,
              std::span<std::complex<float>> slice);

// Each frequency's shell.
std::vector<int> ShellsOf(const SliceFrequencies& frequencies);

}  // namespace thaw::manifold
