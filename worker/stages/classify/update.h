#pragma once

// The maximisation step, and the schedule of the iterations.

#include "worker/stages/classify/model.h"

namespace thaw::classify {

// The model under which a few particles are dealt out, and the first one, from their sums.
Model ModelForDealing(const Plan& plan);
Model FirstModel(const Plan& plan, const Sums& dealt);
inline constexpr int kDealtPerClass = 6;

// After the last iteration its images are for showing: they are centred, and have the particles'
// size.
Model NextModel(const Plan& plan, const Model& model, const Sums& sums);

int64_t ParticlesIn(const Plan& plan, int iteration);

}  // namespace thaw::classify
