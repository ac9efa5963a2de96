#pragma once

// The exhaustive coarse search. A template is kept as angular harmonics, so its correlation at
// in-plane angle ψ is Σₙ Aₙ cos nψ − Bₙ sin nψ, and each Aₙ and Bₙ is a short dot product.

#include "worker/compute/search/plan.h"
#include "worker/compute/search/team.h"

namespace thaw::cpu {

// The scores last until the calling thread's next call.
search::FirstScores ScoreAllPoses(const search::Constants& space, const search::HarmonicBank& bank,
                                  const ImageSamples& image);

}  // namespace thaw::cpu
