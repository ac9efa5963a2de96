#pragma once

// `thaw landscape`: an intake, a survey of the coordinates, the volumes, and a task that writes
// all. The registry must also have reconstruct::RegisterVolumes.

#include "worker/stages/stage.h"

namespace thaw::landscape {

void RegisterLandscape(Registry& registry);

}  // namespace thaw::landscape
