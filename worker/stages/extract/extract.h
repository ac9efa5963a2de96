#pragma once

#include "worker/stages/stage.h"

namespace thaw::extract {

// `thaw extract`.
void RegisterExtract(Registry& registry);

}  // namespace thaw::extract
