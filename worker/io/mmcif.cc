// gemmi reads the syntax. Its own structure reader is not used, since it finds no atoms in a file
// without occupancies or B-factors.

#include <optional>
#include <stdexcept>

#include "gemmi/cif.hpp"
#include "proto/status_macros.h"
#include "worker/io/atom_records.h"
#include "worker/io/file.h"
#include "worker/io/structure.h"
#include "worker/io/text.h"

namespace thaw::io {
namespace {

namespace cif = gemmi::cif;

// Without quotes; empty if the column is absent or the value unknown.
std::string_view Value(cif::Table::Row& row, int column) {
  if (!row.has2(column)) return {};
  const std::string_view value = row[column];
  const bool quoted = value.size() > 1 && (value[0] == '"' || value[0] == '\'');
  return quoted ? value.substr(1, value.size() - 2) : value;
}

absl::Status ReadModels(const std::string& name, cif::Block& block, Structure& structure) {
  enum {
    kX,
    kY,
    kZ,
    kSymbol,
    kAtom,
    kAuthorAtom,
    kResidue,
    kAuthorResidue,
    kChain,
    kNumber,
    kAuthorNumber,
    kInsertion,
    kAlternate,
    kOccupancy,
    kModel
  };
  cif::Table table = block.find(
      "_atom_site.",
      {"Cartn_x", "Cartn_y", "Cartn_z", "?type_symbol", "?label_atom_id", "?auth_atom_id",
       "?label_comp_id", "?auth_comp_id", "?label_asym_id", "?label_seq_id", "?auth_seq_id",
       "?pdbx_PDB_ins_code", "?label_alt_id", "?occupancy", "?pdbx_PDB_model_num"});
  std::vector<AtomRecord> records;
  std::string_view model;
  for (size_t i = 0; i < table.length(); ++i) {
    cif::Table::Row row = table[i];
    const auto either = [&](int first, int second) {
      return Value(row, row.has2(first) ? first : second);
    };
    const std::string_view alternate = Value(row, kAlternate);
    AtomRecord record{
        .name = either(kAtom, kAuthorAtom),
        .residue_name = either(kResidue, kAuthorResidue),
        .chain = Value(row, kChain),
        .residue_number = either(kAuthorNumber, kNumber),
        .insertion_code = Value(row, kInsertion),
        .alternate = alternate.empty() ? '\0' : alternate[0],
        .occupancy = static_cast<float>(ParseNumber(Value(row, kOccupancy)).value_or(1))};
    if (IsSolvent(record)) continue;
    for (int axis = 0; axis < 3; ++axis) {
      const std::optional<double> value = ParseNumber(Value(row, kX + axis));
      if (!value) {
        return BadInput(name, "_atom_site row ", i + 1, ": ", Quoted(row[kX + axis]),
                        " is not a coordinate");
      }
      record.position_angstrom[axis] = *value;
    }
    record.atomic_number = AtomicNumber(Value(row, kSymbol), record);
    if (record.atomic_number == 0) {
      return BadInput(name, "_atom_site row ", i + 1, ": the element of atom ", Quoted(record.name),
                      " is unknown");
    }
    if (Value(row, kModel) != model && !records.empty()) {
      structure.models.push_back(AtomsOf(records));
      records.clear();
    }
    model = Value(row, kModel);
    records.push_back(record);
  }
  if (records.empty()) return BadInput(name, "has no _atom_site coordinates besides solvent");
  structure.models.push_back(AtomsOf(records));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<CopyOperator>> ReadCopyOperators(const std::string& name,
                                                            cif::Block& block) {
  std::vector<std::string> tags = {"code"};
  for (int i = 1; i <= 3; ++i) {
    for (int j = 1; j <= 3; ++j) tags.push_back(absl::StrCat("matrix[", i, "][", j, "]"));
    tags.push_back(absl::StrCat("vector[", i, "]"));
  }
  std::vector<CopyOperator> operators;
  for (cif::Table::Row row : block.find("_struct_ncs_oper.", tags)) {
    if (Value(row, 0) != "generate") continue;
    operators.emplace_back();
    for (int i = 0; i < 12; ++i) {
      const std::optional<double> value = ParseNumber(Value(row, 1 + i));
      if (!value) return BadInput(name, "_struct_ncs_oper.", tags[1 + i], " is not a number");
      operators.back()[i / 4][i % 4] = *value;
    }
  }
  return operators;
}

// Whether the first assembly takes a list or range of operators.
bool DescribesLargerAssembly(cif::Block& block) {
  cif::Column expressions = block.find_values("_pdbx_struct_assembly_gen.oper_expression");
  return expressions.length() > 0 && expressions[0].find_first_of(",-") != std::string::npos;
}

}  // namespace

bool LooksLikeMmcif(std::string_view text) {
  while (!text.empty()) {
    if (Trimmed(TakeLine(text)).starts_with("_atom_site.")) return true;
  }
  return false;
}

absl::StatusOr<Structure> ParseMmcif(const std::string& name, std::string_view text) {
  try {
    cif::Document document = cif::read_memory(text.data(), text.size(), "line");
    Structure structure;
    for (cif::Block& block : document.blocks) {
      if (!block.has_tag("_atom_site.Cartn_x")) continue;
      Structure part;
      THAW_RETURN_IF_ERROR(ReadModels(name, block, part));
      THAW_ASSIGN_OR_RETURN(const auto operators, ReadCopyOperators(name, block));
      AddCopies(operators, part);
      structure.describes_larger_assembly |= operators.empty() && DescribesLargerAssembly(block);
      for (std::vector<Atom>& model : part.models) structure.models.push_back(std::move(model));
    }
    if (structure.models.empty()) return BadInput(name, "the column _atom_site.Cartn_x is missing");
    return structure;
  } catch (const std::runtime_error& error) {
    return BadInput(name, "is not valid mmCIF: ", error.what());
  }
}

}  // namespace thaw::io
