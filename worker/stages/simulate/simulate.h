#pragma once

// `thaw simulate`. The intake draws every particle's truth and sorts the particles by model, so
// that a task, which makes one stack, needs few models. The tables list them in the order drawn.

#include "worker/stages/stage.h"

namespace thaw::simulate {

void RegisterSimulate(Registry& registry);

}  // namespace thaw::simulate
