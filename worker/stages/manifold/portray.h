#pragma once

// One direction, from its particles to its portrait.

#include "worker/stages/manifold/aligner.h"
#include "worker/stages/manifold/portrait.h"

namespace thaw::manifold {

// Leaves Portrait::particles to the caller. Within a parallel region it uses one thread.
absl::StatusOr<Portrait> Portray(const Manifolds& loops, const Aligner& aligner,
                                 AlignedImages images, const Rotation& frame, int movies);

}  // namespace thaw::manifold
