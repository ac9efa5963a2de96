#pragma once

#include "worker/stages/stage.h"

namespace thaw {

// Every kind of task that thaw-worker runs.
Registry AllStages();

}  // namespace thaw
