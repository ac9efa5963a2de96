#pragma once

// `thaw compare`.

#include "worker/stages/stage.h"

namespace thaw::compare {

void RegisterCompare(Registry& registry);

}  // namespace thaw::compare
