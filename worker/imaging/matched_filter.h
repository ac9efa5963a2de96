#pragma once

// Puts the CTF and the whitening on the image, so that one template serves every particle.
//
// With Y the image, T a template and P the noise power, a likelihood needs the correlation
// Σ Re(Ȳ · CTF · T) / P and the norm Σ CTF² |T|² / P. Once filtered, the image matters only where
// the template is not zero. It is cropped to a window that holds the molecule at any shift, which
// leaves fewer frequencies and the same correlation. The norm's weights are cropped likewise, as
// a function of lag; that neglects only the interference of the molecule's two far ends.

#include <span>
#include <vector>

#include "worker/compute/fft.h"
#include "worker/imaging/frequency_lattice.h"
#include "worker/physics/ctf.h"

namespace thaw {

// Thread-safe.
class MatchedFilter {
 public:
  // The lattice's period is the window, which may not exceed the box. `noise_spectrum` is by shell.
  MatchedFilter(int box_pixels, double pixel_angstrom, std::span<const double> noise_spectrum,
                FrequencyLattice lattice);

  const FrequencyLattice& lattice() const { return lattice_; }

  FilteredImage Apply(const HalfSpectrum& spectrum, const Ctf& ctf) const;

 private:
  // Cropping is a separable convolution of the spectrum.
  struct Window {
    std::vector<float> rows;     // [window y ≥ 0][box y]
    std::vector<float> columns;  // [box x][window x]
  };

  Window MakeWindow(double roll_off) const;
  AlignedVector<float> Crop(const Window& window, const std::vector<float>& plane) const;

  FrequencyLattice lattice_;
  FrequencyLattice box_lattice_;
  std::vector<float> inverse_noise_;  // Per point of the box's lattice.
  Window image_window_;
  Window lag_window_;
};

}  // namespace thaw
