#pragma once

#include "worker/stages/stage.h"

namespace thaw::refine {

// `thaw refine`. It needs the tasks of reconstruct/volumes.h.
void RegisterRefine(Registry& registry);

}  // namespace thaw::refine
