// The columns are read here rather than by gemmi, which takes a damaged coordinate for 0, stops at
// the END that simulation programs put between frames, and merges residues whose numbers repeat.

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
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
  AtomRecord record{
      .name = Columns(line, 13, 16),
      .residue_name = Columns(line, 18, 20),
      .chain = Columns(line, 21, 22),
      .residue_number = Columns(line, 23, 26),
      .insertion_code = Columns(line, 27, 27),
      .alternate = line[16] == ' ' ? '\0' : line[16],
      .occupancy = static_cast<float>(ParseNumber(Columns(line, 55, 60)).value_or(1))};
  for (int axis = 0; axis < 3; ++axis) {
    const size_t first = 31 + 8 * axis;
    const std::string_view word = Columns(line, first, first + 7);
    const std::optional<double> value = ParseNumber(word);
    // Numbers are set flush right. One that is not has slipped, and may have lost a digit or sign.
    if (!value || line[first + 6] == ' ') {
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

absl::Status ParseCopyOperator(std::string_view line, std::vector<CopyOperator>& operators) {
  if (Columns(line, 60, 60) == "1") return absl::OkStatus();  // This copy is listed.
  const int row = line.size() > 5 ? line[5] - '1' : -1;
  if (row == 0) operators.emplace_back();
  const std::array words = {Columns(line, 11, 20), Columns(line, 21, 30), Columns(line, 31, 40),
                            Columns(line, 46, 55)};
  for (int i = 0; i < 4; ++i) {
    const std::optional<double> value = ParseNumber(words[i]);
    if (!value || row < 0 || row > 2 || operators.empty()) {
      return absl::InvalidArgumentError("the MTRIX record is damaged");
    }
    operators.back()[row][i] = *value;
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
  int assemblies = 0;
  bool inside_model = false;
  const auto finish_model = [&] {
    if (!records.empty()) structure.models.push_back(AtomsOf(records));
    records.clear();
  };
  const auto read_line = [&](std::string_view line) {
    if (IsAtomLine(line)) {
      THAW_ASSIGN_OR_RETURN(const AtomRecord record, ParseAtom(line));
      if (!IsSolvent(record)) records.push_back(record);
    } else if (line.starts_with("MODEL") || line.starts_with("END")) {
      inside_model = line.starts_with("MODEL");
      finish_model();
    } else if (line.starts_with("MTRIX")) {
      return ParseCopyOperator(line, operators);
    } else if (line.starts_with("REMARK 350 BIOMOLECULE")) {
      ++assemblies;
    } else if (line.starts_with("REMARK 350   BIOMT1   2") && assemblies <= 1) {
      structure.describes_larger_assembly = true;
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
  AddCopies(operators, structure);
  if (!operators.empty()) structure.describes_larger_assembly = false;
  return structure;
}

}  // namespace thaw::io
