#pragma once

// RELION's higher-order optics, which thaw's image model leaves out.

#include <array>
#include <vector>

#include "worker/physics/ctf.h"

namespace thaw::io {

struct Aberrations {
  std::array<double, 2> beam_tilt_mrad{};
  // Coefficients in radians, of polynomials in the frequency in 1/Å.
  std::vector<double> odd_zernike, even_zernike;
  std::array<double, 4> magnification{1, 0, 0, 1};  // Row by row.
};

// The finest resolution, down to 1 Å, at which leaving them out puts the phases wrong by less than
// 0.3 rad (rms over directions), which costs under 5% of the signal there. 0 if they never do.
double HarmlessResolutionAngstrom(const Aberrations& aberrations, const Ctf& ctf,
                                  double particle_radius_angstrom);

}  // namespace thaw::io
