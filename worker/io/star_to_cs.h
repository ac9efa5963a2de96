#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/cs.h"
#include "worker/io/particle_table.h"

namespace thaw::io {

// These rows in cryoSPARC's fields. Every group must state its box. Columns without a field go
// along as "star/LABEL". Appends to `notes` what cryoSPARC's fields cannot hold.
absl::StatusOr<CsTable> ParticlesToCs(const ParticleTable& table, std::span<const int64_t> rows,
                                      std::vector<std::string>& notes);

}  // namespace thaw::io
