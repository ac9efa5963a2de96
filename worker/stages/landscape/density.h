#pragma once

// The density of conformations, with the coordinates' errors taken out.
//
// The particles are binned on a grid, in a few classes of like error. Richardson–Lucy iteration
// raises the likelihood of the cells' weights, from an even start. It runs on two halves of the
// particles, and stops when twice the steps hardly help each half to predict the other. The weights
// are then smoothed by a narrow Gaussian. Fitting such Gaussians themselves would dig a moat about
// any well that is narrower than they are.

#include <vector>

#include "absl/functional/function_ref.h"
#include "worker/stages/landscape/embedding.h"
#include "worker/stages/landscape/grid.h"

namespace thaw::landscape {

struct Density {
  Grid grid;
  // The share of the particles in each cell: deconvolved, and merely smoothed.
  std::vector<float> shares, raw_shares;
  Place smoothing{};  // The Gaussian's standard deviations.
  Place error{};      // The root mean square of the particles' errors.
  int iterations = 0;
  double noise_kt = 0;  // Of the free energy where a typical particle lies, by the halves.
};
THAW_FIELDS(Density, grid, shares, raw_shares, smoothing, error, iterations, noise)

// kInvalidArgument if the coordinates do not vary. `proceed` is told the share that is done, and
// false cancels.
absl::StatusOr<Density> Deconvolve(const Embedding& embedding,
                                   absl::FunctionRef<bool(double)> proceed);

// −log(share / largest share), in kT, up to the ceiling.
inline constexpr float kCeilingKt = 14;
std::vector<float> FreeEnergy(std::span<const float> shares);

// Summed over all axes but these two, the second running fastest.
std::vector<float> Marginal(const Grid& grid, std::span<const float> shares, int first, int second);

}  // namespace thaw::landscape
