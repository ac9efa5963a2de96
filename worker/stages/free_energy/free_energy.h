#pragma once

// `thaw free-energy`: the likelihood stage, and then the sampler on its matrix.

#include "worker/stages/stage.h"

namespace thaw {

// The registry must hold both of those stages too.
void RegisterFreeEnergy(Registry& registry);

}  // namespace thaw
