#pragma once

// What the PDB and mmCIF readers share: from the file's records to a model's atoms.

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "worker/io/structure.h"

namespace thaw::io {

// The views point into the file's text, and have no surrounding blanks.
struct AtomRecord {
  std::string_view name;
  std::string_view residue_name;
  std::string_view chain, segment, residue_number, insertion_code;
  char alternate = 0;  // 0 if the atom has one location.
  float occupancy = 1;
  int atomic_number = 0;
  std::array<float, 3> position_angstrom{};
  int32_t index = 0;
};

bool IsSolvent(const AtomRecord& record);

// From the element symbol, or else from the names as simulation programs write them. 0 if unknown.
int AtomicNumber(std::string_view symbol, const AtomRecord& record);

// One model's records, in file order and without solvent.
std::vector<Atom> AtomsOf(std::span<const AtomRecord> records);

bool IsStandardResidue(std::string_view name);

absl::Status AddCopies(const std::string& name, std::span<const CopyOperator> operators,
                       Structure& structure);

}  // namespace thaw::io
