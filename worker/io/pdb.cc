// The columns are read here rather than by gemmi, which takes a damaged coordinate for 0, stops at
// the END that simulation programs put between frames, and merges residues whose numbers repeat.

#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "proto/status_macros.h"
#include "worker/io/atom_records.h"
#include "worker/io/file.h"
#include "worker/io/structure.h"
#include "worker/io/text.h"

namespace thaw::io {
namespace {

// Columns count from 1 and include the last, as in the format's description.
std::string_view Columns(std::string_view line, size_t first, size_t last) {
  return Trimmed(line.substr(std::min(first - 1, line.size()), last - first + 1));
}

// Long serial numbers run into the record's name, so only its first letters count.
bool IsAtomLine(std::string_view line) {
  return line.starts_with("ATOM") || line.starts_with("HETATM");
}

absl::StatusOr<AtomRecord> ParseAtom(std::string_view line) {
  constexpr size_t kEndOfCoordinates = 54;
  if (line.size() < kEndOfCoordinates) {
    return absl::InvalidArgumentError("the atom's record ends before its coordinates do");
  }
  // Simulations put a residue's fourth letter in column 21, and large assemblies a chain's first.
  const bool long_chain =
      line[20] != ' ' && line[21] != ' ' && IsStandardResidue(Columns(line, 18, 20));
  AtomRecord record{
      .name = Columns(line, 13, 16),
      .residue_name = Columns(line, 18, long_chain ? 20 : 21),
      .chain = Columns(line, long_chain ? 21 : 22, 22),
      .segment = Columns(line, 73, 76),
      .residue_number = Columns(line, 23, 26),
      .insertion_code = Columns(line, 27, 27),
      .alternate = line[16] == ' ' ? '\0' : line[16],
      .occupancy = static_cast<float>(ParseNumber(Columns(line, 55, 60)).value_or(1))};
  for (int axis = 0; axis < 3; ++axis) {
    const size_t first = 31 + 8 * axis;
    const std::string_view word = Columns(line, first, first + 7);
    const std::optional<double> value = ParseNumber(word);
    // Numbers are set flush right. One that is not has slipped, and may have lost a digit or sign.
    if (!value || std::abs(*value) > 1e9 || line[first + 6] == ' ') {
      return absl::InvalidArgumentError(absl::StrCat("columns ", first, " to ", first + 7, " hold ",
                                                     Quoted(line.substr(first - 1, 8)),
                                                     ", not a coordinate set flush right"));
    }
    record.position_angstrom[axis] = *value;
  }
  record.atomic_number = AtomicNumber(Columns(line, 77, 78), record);
  if (record.atomic_number == 0 && !IsSolvent(record)) {
    return absl::InvalidArgumentError(absl::StrCat("the element of atom ", Quoted(record.name),
                                                   " is unknown; put it in columns 77 and 78"));
  }
  return record;
}

// `row` is the record's digit, from '1' to '3'.
bool AddOperatorRow(char row, std::span<const std::string_view> words,
                    std::vector<CopyOperator>& operators) {
  if (row == '1') operators.emplace_back();
  if (row < '1' || row > '3' || operators.empty() || words.size() != 4) return false;
  for (int i = 0; i < 4; ++i) {
    const std::optional<double> value = ParseNumber(words[i]);
    if (!value || std::abs(*value) > 1e9) return false;
    operators.back()[row - '1'][i] = *value;
  }
  return true;
}

absl::Status ParseCopyOperator(std::string_view line, std::vector<CopyOperator>& operators) {
  if (Columns(line, 60, 60) == "1") return absl::OkStatus();  // This copy is listed.
  const std::array words = {Columns(line, 11, 20), Columns(line, 21, 30), Columns(line, 31, 40),
                            Columns(line, 46, 55)};
  if (line.size() > 5 && AddOperatorRow(line[5], words, operators)) return absl::OkStatus();
  return absl::InvalidArgumentError("the MTRIX record is damaged");
}

// What follows "REMARK 350". Most of those lines are prose.
absl::Status ParseAssemblyRemark(std::string_view remark, std::vector<Assembly>& assemblies) {
  const std::string_view value = Trimmed(remark.substr(remark.find(':') + 1));
  if (remark.starts_with("BIOMOLECULE:")) assemblies.push_back({std::string(value)});
  if (assemblies.empty()) return absl::OkStatus();
  std::vector<Assembly::Part>& parts = assemblies.back().parts;
  if (remark.starts_with("APPLY THE FOLLOWING TO CHAINS:")) parts.emplace_back();
  if (parts.empty()) return absl::OkStatus();
  if (remark.find("CHAINS:") != remark.npos) {
    for (const absl::string_view chain :
         absl::StrSplit(std::string(value), absl::ByAnyChar(", "), absl::SkipEmpty())) {
      parts.back().chains.push_back(ShortNameOf({chain.data(), chain.size()}));
    }
  } else if (remark.starts_with("BIOMT")) {
    std::vector<std::string_view> words;
    SplitWords(remark, words);
    if (words.size() < 6 ||
        !AddOperatorRow(words[0].back(), std::span(words).subspan(2, 4), parts.back().operators)) {
      return absl::InvalidArgumentError("the BIOMT record is damaged");
    }
  }
  return absl::OkStatus();
}

}  // namespace

bool LooksLikePdb(std::string_view text) {
  while (!text.empty()) {
    if (IsAtomLine(Trimmed(TakeLine(text)))) return true;
  }
  return false;
}

absl::StatusOr<Structure> ParsePdb(const std::string& name, std::string_view text) {
  Structure structure;
  std::vector<AtomRecord> records;
  std::vector<CopyOperator> operators;
  int32_t listed = 0;
  bool inside_model = false;
  const auto finish_model = [&] {
    if (structure.models.empty()) structure.listed_atoms = listed;
    if (!records.empty()) structure.models.push_back(AtomsOf(records));
    listed = 0;
    records.clear();
  };
  const auto read_line = [&](std::string_view line) {
    if (IsAtomLine(line)) {
      THAW_ASSIGN_OR_RETURN(AtomRecord record, ParseAtom(line));
      record.index = listed++;
      structure.chains.insert(ShortNameOf(record.chain));
      if (!IsSolvent(record)) records.push_back(record);
    } else if (line.starts_with("MODEL") || line.starts_with("END")) {
      inside_model = line.starts_with("MODEL");
      finish_model();
    } else if (line.starts_with("MTRIX")) {
      return ParseCopyOperator(line, operators);
    } else if (line.starts_with("REMARK 350")) {
      return ParseAssemblyRemark(Trimmed(line.substr(10)), structure.assemblies);
    } else if (!line.empty() && !absl::ascii_isprint(line[0]) && line.size() > 1) {
      return absl::InvalidArgumentError("a stray character hides the record " + Quoted(line));
    }
    return absl::OkStatus();
  };
  int64_t number = 0;
  for (std::string_view rest = text; !rest.empty();) {
    ++number;
    const absl::Status status = read_line(Trimmed(TakeLine(rest)));
    if (!status.ok()) return BadInput(name, "line ", number, ": ", status.message());
  }
  if (inside_model && !structure.models.empty()) {
    return BadInput(name, "the file is cut short: model ", structure.models.size() + 1,
                    " has no ENDMDL");
  }
  finish_model();
  if (structure.models.empty()) return BadInput(name, "has no atoms besides solvent");
  THAW_RETURN_IF_ERROR(AddCopies(name, operators, structure));
  return structure;
}

}  // namespace thaw::io
