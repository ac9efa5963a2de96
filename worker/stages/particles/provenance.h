#pragma once

// Which particles a map was made from. A map holds the noise of its own particles, so it matches
// them better than it should, and a likelihood of those particles is wrong.
//
// The map's header gets the smallest hashes of its particles. They are a random sample that any
// table can be searched for, however it was sorted, converted or thinned.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "worker/stages/particles/intake.h"

namespace thaw::particles {

// Labels for io::SetMrcLabels, to go in a map that these rows had a part in.
std::vector<std::string> ProvenanceLabels(const io::ParticleTable& table,
                                          std::span<const int64_t> rows);

// If any of these files is a map that was made from one half set of the particles, leaves that half
// out, with a note. kInvalidArgument if no half set is free of them. Other files are passed over.
absl::Status KeepUnseen(std::span<const std::string> files, const Inputs& inputs, ParticleSet& set);

}  // namespace thaw::particles
