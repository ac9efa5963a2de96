#pragma once

#include "worker/stages/stage.h"

namespace thaw::merging {

// `thaw merge`: intake → shards of micrographs → finish.
void RegisterMerging(Registry& registry);

}  // namespace thaw::merging
