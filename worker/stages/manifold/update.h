#pragma once

// From the sums of a pass to the next model.
//
// Each half's maps take a step of Fisher scoring, which gives the regression of the true maps on
// the particles' expected features, free of the bias from their noise. The maps are then combined
// so that their features are uncorrelated. Each is split into what lies inside the mask and what
// does not, and in every shell the two parts get the gains with which they best predict the other
// half. That is a Wiener filter that also finds out how far the mask can be trusted: hardly at all
// where the views cover only a thin slab of the transform.

#include <array>

#include "worker/stages/manifold/pass.h"

namespace thaw::manifold {

// One half's maps before they are filtered, in Sums::gradient.
struct Estimate {
  // `scored_by` is what the pass was given.
  Estimate(const Setting& setting, Sums sums, const Maps& scored_by);

  Tally tally;
  Maps maps;
  std::vector<float> coverage;
};

// Replaces all but the model's lattice, or all but that and its maps. Returns the maps' inner
// products, for Rescale.
Matrix Update(const Setting& setting, std::span<const Estimate, 2> halves, bool keep_maps,
              Model& model);

}  // namespace thaw::manifold
