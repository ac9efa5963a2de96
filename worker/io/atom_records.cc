#include "worker/io/atom_records.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <string>

#include "absl/strings/ascii.h"
#include "gemmi/elem.hpp"
#include "gemmi/resinfo.hpp"

namespace thaw::io {
namespace {

constexpr int kCarbon = 6;

bool IsOneOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

int NumberOfSymbol(std::string_view symbol) {
  if (symbol.empty() || symbol.size() > 2) return 0;
  return gemmi::Element(std::string(symbol)).atomic_number();
}

// 0 unless the name is an amino acid's, in the PDB's spelling or a force field's.
char AminoAcidCode(std::string_view name) {
  if (IsOneOf(name, {"HSD", "HSE", "HSP", "HID", "HIE", "HIP"})) return 'H';
  if (IsOneOf(name, {"CYX", "CYM"})) return 'C';
  if (name == "ASH") return 'D';
  if (name == "GLH") return 'E';
  if (name == "LYN") return 'K';
  const gemmi::ResidueInfo info = gemmi::find_tabulated_residue(std::string(name));
  if (!info.is_amino_acid()) return 0;
  return info.one_letter_code == ' ' ? 'X' : absl::ascii_toupper(info.one_letter_code);
}

bool SameResidue(const AtomRecord& a, const AtomRecord& b) {
  return a.residue_number == b.residue_number && a.insertion_code == b.insertion_code &&
         a.chain == b.chain &&
         (a.residue_name == b.residue_name || (a.alternate != 0 && b.alternate != 0));
}

void AddResidue(std::span<const AtomRecord> records, std::vector<Atom>& atoms) {
  const AtomRecord* best = nullptr;
  for (const AtomRecord& record : records) {
    if (record.alternate != 0 && (best == nullptr || record.occupancy > best->occupancy)) {
      best = &record;
    }
  }
  const auto kept = [&](const AtomRecord& record) {
    return record.alternate == 0 || record.alternate == best->alternate;
  };
  const auto is_alpha_carbon = [&](const AtomRecord& record) {
    return kept(record) && record.name == "CA" && record.atomic_number == kCarbon;
  };
  const bool alone = std::ranges::count_if(records, kept) == 1;
  char code = 0;
  if (const auto alpha = std::ranges::find_if(records, is_alpha_carbon); alpha != records.end()) {
    code = AminoAcidCode(alpha->residue_name);
    if (code == 0 && alone) code = 'X';
  }
  std::array<char, 4> chain{};
  records[0].chain.copy(chain.data(), chain.size());
  int residue = 0;
  const std::string_view number = records[0].residue_number;
  std::from_chars(number.data(), number.data() + number.size(), residue);
  for (const AtomRecord& record : records) {
    if (!kept(record)) continue;
    atoms.push_back({.position_angstrom = record.position_angstrom,
                     .atomic_number = static_cast<uint8_t>(record.atomic_number),
                     .amino_acid = code,
                     .is_alpha_carbon = code != 0 && is_alpha_carbon(record),
                     .is_whole_residue = alone,
                     .chain = chain,
                     .residue = residue});
  }
}

bool IsIdentity(const CopyOperator& copy) {
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 4; ++j) {
      if (std::abs(copy[i][j] - (i == j ? 1 : 0)) > 1e-3) return false;
    }
  }
  return true;
}

}  // namespace

bool IsSolvent(const AtomRecord& record) {
  return IsOneOf(record.residue_name,
                 {"HOH", "DOD", "H2O", "WAT", "SOL", "SPC", "TIP", "TP3", "T3P", "T4P", "HO4", "NA",
                  "Na+", "SOD", "K", "K+", "POT", "CL", "Cl-"}) ||
         (record.residue_name == "CLA" && record.name == "CLA");  // Otherwise, chlorophyll.
}

int AtomicNumber(std::string_view symbol, const AtomRecord& record) {
  if (const int stated = NumberOfSymbol(symbol)) return stated;
  std::string_view name = record.name;
  // An ion is its own residue, which tells calcium from an alpha carbon.
  if (name == record.residue_name) {
    if (const int ion = NumberOfSymbol(name.substr(0, 2))) return ion;
  }
  name.remove_prefix(std::min(name.find_first_not_of("0123456789"), name.size()));
  if (name.starts_with("SE") || name.starts_with("FE") || name.starts_with("BR") ||
      name.starts_with("CL")) {
    return NumberOfSymbol(name.substr(0, 2));
  }
  const bool organic = name.find_first_of("HCNOPSF") == 0;
  return NumberOfSymbol(name.substr(0, organic ? 1 : 2));
}

std::vector<Atom> AtomsOf(std::span<const AtomRecord> records) {
  std::vector<Atom> atoms;
  atoms.reserve(records.size());
  while (!records.empty()) {
    size_t count = 1;
    while (count < records.size() && SameResidue(records[count - 1], records[count])) ++count;
    AddResidue(records.first(count), atoms);
    records = records.subspan(count);
  }
  return atoms;
}

void AddCopies(std::span<const CopyOperator> operators, Structure& structure) {
  for (std::vector<Atom>& atoms : structure.models) {
    const size_t listed = atoms.size();
    for (const CopyOperator& copy : operators) {
      if (IsIdentity(copy)) continue;
      for (size_t i = 0; i < listed; ++i) {
        Atom atom = atoms[i];
        const auto [x, y, z] = atom.position_angstrom;
        for (int axis = 0; axis < 3; ++axis) {
          const auto& row = copy[axis];
          atom.position_angstrom[axis] = row[0] * x + row[1] * y + row[2] * z + row[3];
        }
        atoms.push_back(atom);
      }
    }
  }
}

}  // namespace thaw::io
