// gemmi's own structure reader is not used, since it finds no atoms in a file without occupancies
// or B-factors.

#include <cmath>
#include <optional>
#include <span>

#include "proto/status_macros.h"
#include "worker/io/atom_records.h"
#include "worker/io/cif.h"
#include "worker/io/file.h"
#include "worker/io/structure.h"
#include "worker/io/text.h"

namespace thaw::io {
namespace {

// An absent column reads as empty values.
class Column {
 public:
  Column(const CifBlock& block, const std::string& tag) {
    if (const auto found = block.find(tag); found != block.end()) values_ = found->second;
  }

  size_t size() const { return values_.size(); }
  std::string_view operator[](size_t row) const {
    return row < size() ? values_[row] : std::string_view();
  }
  Column Or(const Column& other) const { return size() > 0 ? *this : other; }

 private:
  std::span<const std::string> values_;
};

absl::Status ReadModels(const std::string& name, const CifBlock& block, Structure& structure) {
  const auto site = [&](const std::string& item) { return Column(block, "_atom_site." + item); };
  const std::array coordinates = {site("cartn_x"), site("cartn_y"), site("cartn_z")};
  const Column symbols = site("type_symbol");
  const Column names = site("label_atom_id").Or(site("auth_atom_id"));
  const Column residues = site("label_comp_id").Or(site("auth_comp_id"));
  const Column chains = site("label_asym_id").Or(site("auth_asym_id"));
  const Column numbers = site("auth_seq_id").Or(site("label_seq_id"));
  const Column insertions = site("pdbx_pdb_ins_code");
  const Column alternates = site("label_alt_id");
  const Column occupancies = site("occupancy");
  const Column models = site("pdbx_pdb_model_num");

  std::vector<AtomRecord> records;
  const auto finish_model = [&] {
    if (!records.empty()) structure.models.push_back(AtomsOf(records));
    records.clear();
  };
  for (size_t row = 0; row < coordinates[0].size(); ++row) {
    if (row > 0 && models[row] != models[row - 1]) finish_model();
    AtomRecord record{.name = names[row],
                      .residue_name = residues[row],
                      .chain = chains[row],
                      .residue_number = numbers[row],
                      .insertion_code = insertions[row],
                      .alternate = alternates[row].empty() ? '\0' : alternates[row][0],
                      .occupancy = static_cast<float>(ParseNumber(occupancies[row]).value_or(1))};
    if (IsSolvent(record)) continue;
    const auto fault = [&](const auto&... cause) {
      return BadInput(name, "_atom_site row ", row + 1, ": ", cause...);
    };
    for (int axis = 0; axis < 3; ++axis) {
      const std::optional<double> value = ParseNumber(coordinates[axis][row]);
      if (!value || std::abs(*value) > 1e9) return fault("a coordinate is missing or not a number");
      record.position_angstrom[axis] = *value;
    }
    record.atomic_number = AtomicNumber(symbols[row], record);
    if (record.atomic_number == 0)
      return fault("the element of atom ", Quoted(record.name), " is unknown");
    records.push_back(record);
  }
  finish_model();
  return absl::OkStatus();
}

absl::StatusOr<std::vector<CopyOperator>> ReadCopyOperators(const std::string& name,
                                                            const CifBlock& block) {
  const Column codes(block, "_struct_ncs_oper.code");
  std::vector<CopyOperator> operators;
  for (size_t row = 0; row < codes.size(); ++row) {
    if (codes[row] != "generate") continue;
    CopyOperator& copy = operators.emplace_back();
    for (int i = 1; i <= 3; ++i) {
      for (int j = 1; j <= 4; ++j) {
        const std::string tag = j < 4 ? absl::StrCat("_struct_ncs_oper.matrix[", i, "][", j, "]")
                                      : absl::StrCat("_struct_ncs_oper.vector[", i, "]");
        const std::optional<double> value = ParseNumber(Column(block, tag)[row]);
        if (!value) return BadInput(name, tag, " is missing or not a number");
        copy[i - 1][j - 1] = *value;
      }
    }
  }
  return operators;
}

// Whether the first assembly takes a list or range of operators.
bool DescribesLargerAssembly(const CifBlock& block) {
  const Column expressions(block, "_pdbx_struct_assembly_gen.oper_expression");
  return expressions[0].find_first_of(",-") != std::string::npos;
}

}  // namespace

bool LooksLikeMmcif(std::string_view text) {
  while (!text.empty()) {
    if (Trimmed(TakeLine(text)).starts_with("_atom_site.")) return true;
  }
  return false;
}

absl::StatusOr<Structure> ParseMmcif(const std::string& name, std::string_view text) {
  const absl::StatusOr<std::vector<CifBlock>> blocks = ParseCif(text);
  if (!blocks.ok()) return BadInput(name, "is not valid mmCIF: ", blocks.status().message());
  Structure structure;
  for (const CifBlock& block : *blocks) {
    Structure part;
    THAW_RETURN_IF_ERROR(ReadModels(name, block, part));
    THAW_ASSIGN_OR_RETURN(const auto operators, ReadCopyOperators(name, block));
    AddCopies(operators, part);
    structure.describes_larger_assembly |= operators.empty() && DescribesLargerAssembly(block);
    for (std::vector<Atom>& model : part.models) structure.models.push_back(std::move(model));
  }
  if (structure.models.empty())
    return BadInput(name, "has no _atom_site.Cartn_x besides solvent's");
  return structure;
}

}  // namespace thaw::io
