#pragma once

// `thaw manifold`. The registry must also have reconstruct::RegisterVolumes.

#include "worker/stages/stage.h"

namespace thaw::manifold {

void RegisterManifold(Registry& registry);

}  // namespace thaw::manifold
