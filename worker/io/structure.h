#pragma once

// Atomic models, from PDB and mmCIF files.

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace thaw::io {

struct Atom {
  std::array<float, 3> position_angstrom{};
  uint8_t atomic_number = 0;
  // The one-letter code of its amino acid, X for an unusual one, or 0 outside any.
  char amino_acid = 0;
  bool is_alpha_carbon = false;
  bool is_whole_residue = false;  // Its residue has no other atom, as in a backbone trace.
  std::array<char, 4> chain{};    // The start of its name, padded with zeros.
  int residue = 0;                // Its number, or 0 if that is not a whole number.
};

// Water and free Na, K and Cl are left out, each residue keeps its best-occupied alternate
// location, and copies that the file defines without listing them (MTRIX) are added.
struct Structure {
  std::vector<std::vector<Atom>> models;  // Neither it nor any of them is empty.
  // The header says that the whole molecule takes further copies (BIOMT). They are not added,
  // since edited and expanded files keep their headers.
  bool describes_larger_assembly = false;
};

bool LooksLikePdb(std::string_view text);
bool LooksLikeMmcif(std::string_view text);

// `name` is for messages.
absl::StatusOr<Structure> ParsePdb(const std::string& name, std::string_view text);
absl::StatusOr<Structure> ParseMmcif(const std::string& name, std::string_view text);

}  // namespace thaw::io
