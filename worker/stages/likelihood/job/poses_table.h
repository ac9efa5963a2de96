#pragma once

#include <string>

#include "worker/io/particle_table.h"
#include "worker/stages/likelihood/job/findings.h"

namespace thaw::likelihood {

// The text of poses.star: the input's tables, rows and columns, with each particle's best pose,
// model and fit. A particle left out keeps its pose.
std::string PosesTable(const io::ParticleTable& table, const Findings& findings);

}  // namespace thaw::likelihood
