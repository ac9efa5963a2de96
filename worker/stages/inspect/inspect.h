#pragma once

#include "worker/stages/stage.h"

namespace thaw {

void RegisterInspect(Registry& registry);

}  // namespace thaw
