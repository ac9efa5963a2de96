#pragma once

// Puts the CTF and the whitening on the image, so that one template serves every particle.
//
// With Y the image, T a template and P the noise power, a likelihood needs the correlation
// Σ Re(Ȳ · CTF · T) / P and the norm Σ CTF² |T|² / P. Once filtered, the image matters only where
// the template is not zero. It is cropped to a disc that holds the molecule at any shift, which
// leaves fewer frequencies and the same correlation. The norm's weights are cropped likewise, as
// a function of lag; that neglects only the interference of the molecule's two far ends.

#include <span>

#include "worker/compute/search/plan.h"
#include "worker/imaging/frequency_lattice.h"

namespace thaw {

// Cropping spreads each frequency over its neighbours, so templates are needed a little further.
inline double CroppedBand(double band_per_angstrom, double diameter_angstrom) {
  return band_per_angstrom + 2 / diameter_angstrom;
}

struct MatchedFilter {
  // `noise_spectrum` is by shell.
  MatchedFilter(int box_pixels, double pixel_angstrom, std::span<const double> noise_spectrum,
                double disc_diameter_angstrom, double band_per_angstrom);

  FrequencyLattice lattice;  // The frequencies at which a filtered image must be sampled.
  search::FilterTables tables;
};

}  // namespace thaw
