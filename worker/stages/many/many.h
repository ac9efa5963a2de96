#pragma once

// The commands that go beyond one path: `thaw surface`, `thaw ensemble` and `thaw rank`.

#include "worker/stages/many/scoring.h"

namespace thaw::many {

void RegisterSurface(Registry& registry);
void RegisterEnsemble(Registry& registry);
void RegisterRank(Registry& registry);

// They also need the likelihood's tasks.
inline void RegisterMany(Registry& registry) {
  RegisterScoring(registry);
  RegisterSurface(registry);
  RegisterEnsemble(registry);
  RegisterRank(registry);
}

}  // namespace thaw::many
