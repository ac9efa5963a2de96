#pragma once

// The options of `thaw likelihood`, as the readers and the engine take them.

#include "absl/status/statusor.h"
#include "worker/io/particle_table.h"
#include "worker/stages/inputs.h"
#include "worker/stages/likelihood/job/payloads.h"
#include "worker/stages/likelihood/problem.h"

namespace thaw {
class LikelihoodOptions;
}

namespace thaw::likelihood {

// Refuses a table that lacks what the options need. One without defocus gets the prior's centre.
absl::StatusOr<io::ParticleTable> ReadTable(const LikelihoodOptions& options, const Inputs& inputs);

// Uses the plan's box, pixel size, particle count and table_has_defocus.
Settings SettingsFor(const LikelihoodOptions& options, const Plan& plan);

}  // namespace thaw::likelihood
