#pragma once

#include "worker/stages/stage.h"

namespace thaw::classify {

// `thaw classify`.
void RegisterClassify(Registry& registry);

}  // namespace thaw::classify
