#pragma once

// What is done to the models, as one body, so that they suit the images.

#include <cmath>
#include <vector>

#include "worker/physics/pose.h"

namespace thaw::likelihood {

struct ModelFit {
  static constexpr int kBackgroundVoxels = 64;
  static constexpr double kSolventBFactorAngstrom2 = 300;

  // Babinet's principle: the molecule displaces a blurred copy of itself.
  static double SolventGain(double share, double k_per_angstrom) {
    return 1 - share * std::exp(-kSolventBFactorAngstrom2 * k_per_angstrom * k_per_angstrom / 4);
  }

  double scale = 1;         // Of lengths, as from a wrong pixel size.
  Vector3 origin_angstrom;  // The point of the scaled models on which particles are centred.
  double solvent = 0;       // The share of the low-resolution contrast that solvent takes.
  // The radial power to which maps of unlike sharpness are filtered; empty if they are alike. Its
  // shells are cycles per this period, before scaling.
  std::vector<double> common_power;
  double power_period_angstrom = 0;
  // Density that is added to every model: a cube that spans the particles' box. Empty if none.
  std::vector<float> background;
};

}  // namespace thaw::likelihood
