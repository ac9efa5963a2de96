#include "worker/io/atom_records.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <string>

#include "absl/strings/ascii.h"
#include "gemmi/elem.hpp"
#include "gemmi/resinfo.hpp"
#include "worker/io/limits.h"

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
  // GROMACS appends the protonation, and AMBER puts a terminus in front.
  if (name.size() == 4) {
    const char code = name[0] == 'N' || name[0] == 'C' ? AminoAcidCode(name.substr(1)) : 0;
    return code != 0 ? code : AminoAcidCode(name.substr(0, 3));
  }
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
         a.chain == b.chain && (a.segment == b.segment || a.segment.empty() || b.segment.empty()) &&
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
  const auto has = [&](std::string_view name) {
    return std::ranges::count(records, name, &AtomRecord::name) > 0;
  };
  char code = 0;
  if (const auto alpha = std::ranges::find_if(records, is_alpha_carbon); alpha != records.end()) {
    code = AminoAcidCode(alpha->residue_name);
    if (code == 0 && alone) code = 'X';
  }
  // Force fields rename the residues, but not the sugar's atoms. ATP and its kin have a PA.
  const bool in_nucleotide =
      code == 0 && (alone ? has("P") : has("C4'") && has("O3'") && !has("PA"));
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
                     .chain = ShortNameOf(record.chain.empty() ? record.segment : record.chain),
                     .residue = residue,
                     .name = ShortNameOf(record.name),
                     .residue_name = ShortNameOf(record.residue_name),
                     .segment = ShortNameOf(record.segment),
                     .index = record.index,
                     .in_nucleotide = in_nucleotide});
  }
}

Atom Moved(const CopyOperator& copy, Atom atom) {
  const auto [x, y, z] = atom.position_angstrom;
  for (int axis = 0; axis < 3; ++axis) {
    const auto& row = copy[axis];
    atom.position_angstrom[axis] =
        std::clamp(row[0] * x + row[1] * y + row[2] * z + row[3], -1e9, 1e9);
  }
  return atom;
}

absl::Status TooManyAtoms(const std::string& name) {
  return BadInput(name, "the copies that it defines have over ", kMostAtoms, " atoms");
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
                 {"HOH",  "DOD",  "H2O", "WAT", "SOL", "SPC", "SPCE", "TIP",  "TIP3",
                  "TIP4", "TIP5", "TP3", "T3P", "T4P", "HO4", "OPC",  "SWM4", "NA",
                  "NA+",  "Na+",  "SOD", "K",   "K+",  "POT", "CL",   "CL-",  "Cl-"}) ||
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

bool IsStandardResidue(std::string_view name) {
  return gemmi::find_tabulated_residue(std::string(name)).is_standard();
}

absl::Status AddCopies(const std::string& name, std::span<const CopyOperator> operators,
                       Structure& structure) {
  double total = 0;
  for (const std::vector<Atom>& atoms : structure.models)
    total += 1.0 * atoms.size() * operators.size();
  if (total > kMostAtoms) return TooManyAtoms(name);
  for (std::vector<Atom>& atoms : structure.models) {
    const size_t listed = atoms.size();
    for (const CopyOperator& copy : operators) {
      if (IsIdentity(copy)) continue;
      structure.has_added_copies = true;
      for (size_t i = 0; i < listed; ++i) atoms.push_back(Moved(copy, atoms[i]));
    }
  }
  return absl::OkStatus();
}

bool Assembly::adds_copies() const {
  return !std::ranges::all_of(
      parts, [](const Part& part) { return std::ranges::all_of(part.operators, IsIdentity); });
}

absl::StatusOr<std::vector<Atom>> BuildAssembly(const std::string& name, const Assembly& assembly,
                                                std::span<const Atom> atoms) {
  std::vector<Atom> built;
  for (const auto& [chains, operators] : assembly.parts) {
    const std::set<ShortName> named(chains.begin(), chains.end());
    std::vector<Atom> unit;
    std::ranges::copy_if(atoms, std::back_inserter(unit),
                         [&](const Atom& atom) { return named.contains(atom.*assembly.chain); });
    if (built.size() + unit.size() * operators.size() > kMostAtoms) return TooManyAtoms(name);
    for (const CopyOperator& copy : operators) {
      for (const Atom& atom : unit) built.push_back(Moved(copy, atom));
    }
  }
  if (built.empty()) return BadInput(name, "lists none of the chains of assembly ", assembly.id);
  return built;
}

}  // namespace thaw::io
