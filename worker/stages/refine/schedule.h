#pragma once

// How many particles an iteration takes, how large its maps are, and when to stop.
//
// Coarse detail needs few particles, so the first iterations take a subset, which doubles whenever
// the maps stop improving. Refinement ends when they stop improving with all of them.

#include "worker/stages/refine/references.h"

namespace thaw::refine {

State FirstState(const Plan& plan);

// Without a user's reference, the first few iterations are an opening, in which both halves have
// one positive map whose band widens slowly. Detail that came sooner would fix a wrong shape in
// place, and each half would settle on its own hand and its own turn about z. This is that band, or
// 0.
double OpeningShell(const Plan& plan, const State& state);

// Records an iteration's maps and plans the next. False if there is none.
bool Advance(const Plan& plan, const MaskedHalves& masked, State& state);

// Sets the band of the search, and what the noise must allow for.
void AdoptReference(const Plan& plan, const Volume& reference, State& state);

}  // namespace thaw::refine
