#pragma once

// Atom selections, in the words that VMD and MDAnalysis share:
//
//   protein and not hydrogen
//   chain A B and (resid 1-120 200 or resname ATP MG)
//
// "not" binds more tightly than "and", and "and" than "or". A list such as "A:1-29,60-121,C" is
// taken too: a chain holds until the next one, a chain alone is all of it, and ranges before any
// chain are in every chain.

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/structure.h"

namespace thaw::io {

// The indices of the chosen atoms, ascending. `flag` names the text in messages.
absl::StatusOr<std::vector<int>> SelectAtoms(const std::string& flag, const std::string& text,
                                             std::span<const Atom> atoms);

}  // namespace thaw::io
