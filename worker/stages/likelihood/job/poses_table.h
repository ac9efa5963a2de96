#pragma once

#include <span>
#include <string>

#include "worker/io/particle_table.h"
#include "worker/stages/likelihood/scorer.h"

namespace thaw::likelihood {

// The text of poses.star: the input's tables, rows and columns, with each particle's best pose,
// model and fit. `scores` has an entry per row; for a particle left out it is null, and the row
// keeps its pose.
std::string PosesTable(const io::ParticleTable& table, std::span<const ParticleScore* const> scores,
                       bool with_defocus);

}  // namespace thaw::likelihood
