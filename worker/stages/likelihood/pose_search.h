#pragma once

// The integral over orientation, shift and contrast for one image.
//
// It starts on a coarse lattice at low resolution. Each step lets the cells that matter least
// settle, then either splits the rest or adds finer detail to them. It ends when the lattice
// resolves both the full band and the width of the peaks, which follows from their height.

#include <optional>
#include <vector>

#include "worker/stages/likelihood/frontier.h"
#include "worker/stages/likelihood/tolerances.h"

namespace thaw::likelihood {

struct PoseIntegral {
  std::vector<double> log_likelihood;  // Per model of the search space.
  Hypothesis best;                     // Of the most likely model.
  // The posterior's width in defocus, were it unknown, times π·wavelength; in Å².
  double focus_width_angstrom2 = 0;
};

// A local search needs `prior_rotation`. `draws` may be null.
PoseIntegral IntegratePoses(const SearchSpace& space, const Tolerances& tolerances,
                            const FilteredImage& image,
                            const std::optional<Rotation>& prior_rotation, Draws* draws);

}  // namespace thaw::likelihood
