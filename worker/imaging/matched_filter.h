#pragma once

// Puts the CTF and the whitening on the image, so that one template serves every particle.
//
// With Y the image, T a template and P the noise power, a likelihood needs the correlation
// Σ Re(Ȳ · CTF · T) / P and the norm Σ CTF² |T|² / P. Once filtered, the image matters only where
// the template is not zero. It is cropped to a disc that holds the molecule at any shift, which
// leaves fewer frequencies and the same correlation. The norm's weights are cropped likewise, as
// a function of lag; that neglects only the interference of the molecule's two far ends.

#include <span>
#include <vector>

#include "worker/compute/fft.h"
#include "worker/imaging/frequency_lattice.h"
#include "worker/physics/ctf.h"

namespace thaw {

// Cropping spreads each frequency over its neighbours, so templates are needed a little further.
inline double CroppedBand(double band_per_angstrom, double diameter_angstrom) {
  return band_per_angstrom + 2 / diameter_angstrom;
}

// Thread-safe.
class MatchedFilter {
 public:
  // `noise_spectrum` is by shell.
  MatchedFilter(int box_pixels, double pixel_angstrom, std::span<const double> noise_spectrum,
                double disc_diameter_angstrom, double band_per_angstrom);

  // The frequencies at which a filtered image must be sampled.
  const FrequencyLattice& lattice() const { return lattice_; }

  FilteredImage Apply(const HalfSpectrum& spectrum, const Ctf& ctf) const;

 private:
  // A pixel of the padded image: where it comes from in the box, and its weight.
  struct Tap {
    int from, to;
    float weight;
  };

  std::vector<Tap> MakeWindow(double roll_off) const;
  HalfSpectrum Crop(const std::vector<Tap>& window, HalfSpectrum spectrum) const;

  FrequencyLattice lattice_;
  FrequencyLattice box_lattice_;
  std::vector<float> inverse_noise_;  // Per point of the box's lattice.
  // The box, at pixels no finer than the band needs; and the disc, padded, at the same pixels.
  int box_size_;
  int padded_size_;
  ImageFft box_fft_;
  ImageFft padded_fft_;
  std::vector<Tap> image_window_;
  std::vector<Tap> lag_window_;
};

}  // namespace thaw
