#pragma once

#include "worker/stages/stage.h"

namespace thaw::subtraction {

// `thaw subtract`: intake → learn (some micrographs) → train → apply (all) → finish.
void RegisterSubtraction(Registry& registry);

}  // namespace thaw::subtraction
