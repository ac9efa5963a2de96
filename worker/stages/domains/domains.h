#pragma once

// `thaw domains`: an intake, shards of maps, and a task that compares them.

#include "worker/stages/stage.h"

namespace thaw::domains {

void RegisterDomains(Registry& registry);

}  // namespace thaw::domains
