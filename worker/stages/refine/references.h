#pragma once

// The maps that each half of the particles is aligned to.

#include <array>

#include "worker/stages/refine/state.h"

namespace thaw::refine {

// The user's map on the particles' box, without its detail, and scaled to a typical strength.
absl::StatusOr<Volume> StartingMap(const Plan& plan, const Volume& reference);

// Two half maps without their solvent.
struct MaskedHalves {
  explicit MaskedHalves(const Reconstruction& result);

  Volume mask;
  std::array<Volume, 2> halves;
  std::vector<double> fsc;
};

// Each half times its Wiener gain, and their mean in the shells that they share. Unless
// `opening_shell` is 0, they share all up to that shell, lack the rest, and are nowhere negative.
std::array<Volume, 2> NextReferences(const Plan& plan, const MaskedHalves& masked,
                                     double opening_shell);

// The mean power of the map's projections, by shell.
std::vector<double> ProjectedPower(const Plan& plan, const Volume& map);

}  // namespace thaw::refine
