#pragma once

// The options of `thaw likelihood`, as the readers and the engine take them.

#include "absl/status/statusor.h"
#include "worker/io/particle_table.h"
#include "worker/stages/likelihood/job/payloads.h"
#include "worker/stages/likelihood/problem.h"
#include "worker/stages/particles/intake.h"

namespace thaw {
class LikelihoodOptions;
}

namespace thaw::likelihood {

// Refuses options that would have no effect.
absl::Status CheckCombinations(const LikelihoodOptions& options);

particles::Needs NeedsOf(const LikelihoodOptions& options);

// A table without defocus gets the prior's centre, or is refused if there is no prior.
absl::Status SupplyDefocus(const LikelihoodOptions& options, io::ParticleTable& table);

// Uses the plan's box, pixel size, particle count and table_has_defocus.
Settings SettingsFor(const LikelihoodOptions& options, const Plan& plan);

}  // namespace thaw::likelihood
