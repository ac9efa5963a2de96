#pragma once

#include "worker/stages/stage.h"

namespace thaw {

void RegisterSelect(Registry& registry);

}  // namespace thaw
