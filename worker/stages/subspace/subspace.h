#pragma once

#include "worker/stages/stage.h"

namespace thaw::subspace {

// `thaw subspace`. It also needs the tasks of RegisterReconstruct.
void RegisterSubspace(Registry& registry);

}  // namespace thaw::subspace
