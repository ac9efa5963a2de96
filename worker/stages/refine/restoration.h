#pragma once

// The membrane, put back from the particles' unsubtracted twins.

#include "worker/stages/refine/state.h"

namespace thaw::refine {

// The same particles with their twins' images. kNotFound if the table names none.
absl::StatusOr<particles::ParticleSet> TwinsOf(particles::ParticleSet set);

// Asks for the twins' stacks and checks their headers. False if the table names none, or, with a
// warning, if a stack cannot be found.
absl::StatusOr<bool> RequireTwins(const particles::ParticleSet& set, TaskContext& context);

// A little over the width, across z, of the protein in a map.
double DiscDiameterFor(const Volume& map);

// Within a soft cylinder about z.
Volume MaskedToDisc(Volume map, double diameter_angstrom);

}  // namespace thaw::refine
