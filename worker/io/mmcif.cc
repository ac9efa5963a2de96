// gemmi's own structure reader is not used, since it finds no atoms in a file without occupancies
// or B-factors.

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <span>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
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
  const Column chains = site("auth_asym_id");
  const Column segments = site("label_asym_id");
  const Column numbers = site("auth_seq_id").Or(site("label_seq_id"));
  const Column insertions = site("pdbx_pdb_ins_code");
  const Column alternates = site("label_alt_id");
  const Column occupancies = site("occupancy");
  const Column models = site("pdbx_pdb_model_num");

  std::vector<AtomRecord> records;
  int32_t listed = 0;
  const auto finish_model = [&] {
    if (structure.models.empty()) structure.listed_atoms = listed;
    if (!records.empty()) structure.models.push_back(AtomsOf(records));
    listed = 0;
    records.clear();
  };
  for (size_t row = 0; row < coordinates[0].size(); ++row) {
    if (row > 0 && models[row] != models[row - 1]) finish_model();
    AtomRecord record{.name = names[row],
                      .residue_name = residues[row],
                      .chain = chains[row],
                      .segment = segments[row],
                      .residue_number = numbers[row],
                      .insertion_code = insertions[row],
                      .alternate = alternates[row].empty() ? '\0' : alternates[row][0],
                      .occupancy = static_cast<float>(ParseNumber(occupancies[row]).value_or(1)),
                      .index = listed++};
    structure.chains.insert(ShortNameOf(record.segment));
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

absl::StatusOr<CopyOperator> ReadOperator(const std::string& name, const CifBlock& block,
                                          const std::string& category, size_t row) {
  CopyOperator copy;
  for (int i = 1; i <= 3; ++i) {
    for (int j = 1; j <= 4; ++j) {
      const std::string tag = j < 4 ? absl::StrCat(category, ".matrix[", i, "][", j, "]")
                                    : absl::StrCat(category, ".vector[", i, "]");
      const std::optional<double> value = ParseNumber(Column(block, tag)[row]);
      if (!value || std::abs(*value) > 1e9)
        return BadInput(name, tag, " is missing or not a number");
      copy[i - 1][j - 1] = *value;
    }
  }
  return copy;
}

absl::StatusOr<std::vector<CopyOperator>> ReadCopyOperators(const std::string& name,
                                                            const CifBlock& block) {
  const Column codes(block, "_struct_ncs_oper.code");
  std::vector<CopyOperator> operators;
  for (size_t row = 0; row < codes.size(); ++row) {
    if (codes[row] != "generate") continue;
    THAW_ASSIGN_OR_RETURN(operators.emplace_back(),
                          ReadOperator(name, block, "_struct_ncs_oper", row));
  }
  return operators;
}

// First b, then a.
CopyOperator Compose(const CopyOperator& a, const CopyOperator& b) {
  CopyOperator product{};
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 4; ++j)
      product[i][j] = a[i][0] * b[0][j] + a[i][1] * b[1][j] + a[i][2] * b[2][j];
    product[i][3] += a[i][3];
  }
  return product;
}

std::vector<std::string> SplitAt(std::string_view text, const char* separators) {
  return absl::StrSplit(std::string(text), absl::ByAnyChar(separators), absl::SkipWhitespace());
}

// Such as "1,2", "(1-60)" or the product "(X0)(1-5,11)". Empty if it makes no sense.
std::vector<CopyOperator> ExpandOperators(std::string_view expression,
                                          const std::map<std::string, CopyOperator>& known) {
  constexpr size_t kMostOperators = 10000;
  const std::vector<std::string> factors = SplitAt(expression, "()");
  if (factors.size() > 4) return {};
  std::vector<CopyOperator> products = {{{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}}}};
  for (const std::string& factor : factors) {
    std::vector<CopyOperator> longer;
    for (const std::string& item : SplitAt(factor, ", \r\n")) {
      const std::vector<std::string> ends = SplitAt(item, "-");
      int first = 0;
      int last = 0;
      const bool is_range =
          ends.size() == 2 && absl::SimpleAtoi(ends[0], &first) && absl::SimpleAtoi(ends[1], &last);
      for (int64_t number = is_range ? first : last; number <= last; ++number) {
        const auto found = known.find(is_range ? absl::StrCat(number) : item);
        if (found == known.end() || longer.size() > kMostOperators) return {};
        for (const CopyOperator& earlier : products)
          longer.push_back(Compose(earlier, found->second));
      }
    }
    products = std::move(longer);
  }
  return products;
}

// A damaged description gives no assembly, since the atoms are usable without it.
std::vector<Assembly> ReadAssemblies(const CifBlock& block) {
  constexpr size_t kMostParts = 1000;
  const Column operator_ids(block, "_pdbx_struct_oper_list.id");
  std::map<std::string, CopyOperator> known;
  for (size_t row = 0; row < operator_ids.size(); ++row) {
    const auto copy = ReadOperator("", block, "_pdbx_struct_oper_list", row);
    if (copy.ok()) known[std::string(operator_ids[row])] = *copy;
  }
  const Column ids(block, "_pdbx_struct_assembly_gen.assembly_id");
  const Column expressions(block, "_pdbx_struct_assembly_gen.oper_expression");
  const Column chains(block, "_pdbx_struct_assembly_gen.asym_id_list");
  std::vector<Assembly> assemblies;
  for (size_t row = 0; row < ids.size(); ++row) {
    if (assemblies.empty() || assemblies.back().id != ids[row])
      assemblies.push_back({.id = std::string(ids[row]), .chain = &Atom::segment});
    Assembly::Part& part = assemblies.back().parts.emplace_back();
    for (const std::string& chain : SplitAt(chains[row], ", \r\n"))
      part.chains.push_back(ShortNameOf(chain));
    part.operators = ExpandOperators(expressions[row], known);
    if (part.operators.empty() || row == kMostParts) return {};
  }
  return assemblies;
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
    THAW_RETURN_IF_ERROR(AddCopies(name, operators, part));
    if (structure.models.empty()) {
      structure = std::move(part);
      structure.assemblies = ReadAssemblies(block);
    } else {
      std::ranges::move(part.models, std::back_inserter(structure.models));
    }
  }
  if (structure.models.empty())
    return BadInput(name, "has no _atom_site.Cartn_x besides solvent's");
  return structure;
}

}  // namespace thaw::io
