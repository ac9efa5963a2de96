#pragma once

// `thaw path`.

#include "worker/stages/stage.h"

namespace thaw::path {

void RegisterPath(Registry& registry);

}  // namespace thaw::path
