#pragma once

#include "worker/stages/stage.h"

namespace thaw::daemon {

// The whole of thaw-worker, for these kinds of task. Returns the exit status.
int WorkerMain(int argc, const char* const* argv, const Registry& registry);

}  // namespace thaw::daemon
