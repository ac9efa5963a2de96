#pragma once

// Atomic models, from PDB and mmCIF files and from the topologies of simulations.

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace thaw::io {

using ShortName = std::array<char, 4>;  // The start of a name, padded with zeros.

inline ShortName ShortNameOf(std::string_view name) {
  ShortName start{};
  name.copy(start.data(), start.size());
  return start;
}

inline std::string_view ViewOf(const ShortName& name) {
  const std::string_view padded(name.data(), name.size());
  return padded.substr(0, padded.find('\0'));
}

struct Atom {
  std::array<float, 3> position_angstrom{};
  uint8_t atomic_number = 0;
  // The one-letter code of its amino acid, X for an unusual one, or 0 outside any.
  char amino_acid = 0;
  bool is_alpha_carbon = false;
  bool is_whole_residue = false;  // Its residue has no other atom, as in a backbone trace.
  ShortName chain{};              // The author's, or else the segment.
  int residue = 0;                // Its number, or 0 if that is not a whole number.
  ShortName name{}, residue_name{};
  ShortName segment{};  // In mmCIF, label_asym_id.
  int32_t index = 0;    // Among all the atoms that its model lists, solvent included.
  bool in_nucleotide = false;
};

// Three rows of a rotation, each followed by its translation in Å.
using CopyOperator = std::array<std::array<double, 4>, 3>;

// A biological assembly, as the header describes it.
struct Assembly {
  struct Part {
    std::vector<ShortName> chains;
    std::vector<CopyOperator> operators;
  };

  bool adds_copies() const;

  std::string id;
  std::vector<Part> parts;
  ShortName Atom::* chain = &Atom::chain;  // What its parts' names refer to.
};

// Water and free Na, K and Cl are left out, each residue keeps its best-occupied alternate
// location, and copies that the file defines without listing them (MTRIX) are added.
struct Structure {
  std::vector<std::vector<Atom>> models;  // Neither it nor any of them is empty.
  int64_t listed_atoms = 0;               // In the first model, solvent included.
  bool has_coordinates = true;
  bool has_added_copies = false;
  std::vector<Assembly> assemblies;  // They are not built: edited files keep their headers.
  std::set<ShortName> chains;        // As assemblies name them, solvent's included.
};

// `name` is for messages. Nothing if the text is in none of the formats below.
absl::StatusOr<std::optional<Structure>> ParseStructure(const std::string& name,
                                                        std::string_view text);

bool LooksLikePdb(std::string_view text);
bool LooksLikeMmcif(std::string_view text);
bool LooksLikeGro(std::string_view text);
bool LooksLikePsf(std::string_view text);

absl::StatusOr<Structure> ParsePdb(const std::string& name, std::string_view text);
absl::StatusOr<Structure> ParseMmcif(const std::string& name, std::string_view text);
absl::StatusOr<Structure> ParseGro(const std::string& name, std::string_view text);
absl::StatusOr<Structure> ParsePsf(const std::string& name, std::string_view text);

// Never empty.
absl::StatusOr<std::vector<Atom>> BuildAssembly(const std::string& name, const Assembly& assembly,
                                                std::span<const Atom> atoms);

}  // namespace thaw::io
