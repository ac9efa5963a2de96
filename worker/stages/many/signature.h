#pragma once

// A model's signature is a few thousand values of its Fourier transform. It is linear in the
// density, so what holds between signatures holds between the models' projections, on average over
// the views. Each octave of frequency has a lattice of its own, so any band is sampled well.

#include <vector>

#include "worker/physics/volume.h"
#include "worker/stages/many/points.h"

namespace thaw::many {

class Signatures {
 public:
  Signatures(int box_pixels, double pixel_angstrom);

  int dimensions() const { return 2 * samples_.size(); }
  std::vector<float> Of(const Volume& density) const;

  // Weights the frequencies as images of this band and blur would, and scales each point to unit
  // length.
  Points AsImaged(const Points& signatures, double band_limit_angstrom,
                  double b_factor_angstrom2) const;

 private:
  struct Sample {
    int octave;
    int index;  // In its lattice.
    double frequency_per_angstrom;
  };

  std::vector<double> periods_angstrom_;
  std::vector<Sample> samples_;
};

}  // namespace thaw::many
