// The files that simulations keep beside their trajectories: GROMACS's .gro and CHARMM's .psf.

#include <algorithm>
#include <cmath>

#include "proto/status_macros.h"
#include "worker/io/atom_records.h"
#include "worker/io/file.h"
#include "worker/io/structure.h"
#include "worker/io/text.h"

namespace thaw::io {
namespace {

constexpr size_t kGroCoordinates = 20;  // The column, from 0, at which they begin.

// Takes the next `count` lines, of which `parse` makes a record each.
template <typename Parse>
absl::Status AddModel(const std::string& name, std::string_view text, std::string_view& rest,
                      double count, const Parse& parse, Structure& structure) {
  std::vector<AtomRecord> records;
  int32_t index = 0;
  for (; index < count; ++index) {
    if (rest.empty()) return BadInput(name, "the file is cut short: it promises ", count, " atoms");
    const std::string_view line = TakeLine(rest);
    const auto fault = [&](const auto&... cause) {
      return BadInput(name, "line ", LineNumber(text, line), ": ", cause...);
    };
    std::optional<AtomRecord> record = parse(line);
    if (!record) return fault(Quoted(line), " is not an atom's record");
    if (IsSolvent(*record)) continue;
    record->index = index;
    record->atomic_number = AtomicNumber("", *record);
    if (record->atomic_number == 0)
      return fault("the element of atom ", Quoted(record->name), " is unknown");
    records.push_back(*record);
  }
  if (records.empty()) return BadInput(name, "has no atoms besides solvent");
  if (structure.models.empty()) structure.listed_atoms = index;
  structure.models.push_back(AtomsOf(records));
  return absl::OkStatus();
}

std::optional<AtomRecord> ParseGroAtom(std::string_view line) {
  // The precision is free, and shows in the distance between decimal points.
  const size_t point = line.find('.', kGroCoordinates);
  const size_t width = line.find('.', point + 1) - point;
  if (point == line.npos || width > 20 || line.size() < kGroCoordinates + 3 * width)
    return std::nullopt;
  AtomRecord record{.name = Trimmed(line.substr(10, 5)),
                    .residue_name = Trimmed(line.substr(5, 5)),
                    .residue_number = Trimmed(line.substr(0, 5))};
  for (int axis = 0; axis < 3; ++axis) {
    const auto nanometres =
        ParseNumber(Trimmed(line.substr(kGroCoordinates + axis * width, width)));
    if (!nanometres || std::abs(*nanometres) > 1e8) return std::nullopt;
    record.position_angstrom[axis] = 10 * *nanometres;
  }
  return record;
}

}  // namespace

bool LooksLikeGro(std::string_view text) {
  TakeLine(text);
  return ParseNumber(Trimmed(TakeLine(text))) && ParseGroAtom(TakeLine(text));
}

absl::StatusOr<Structure> ParseGro(const std::string& name, std::string_view text) {
  Structure structure;
  for (std::string_view rest = text; !Trimmed(rest).empty();
       TakeLine(rest)) {  // It ends with the cell.
    TakeLine(rest);       // The title.
    const std::string_view count = TakeLine(rest);
    if (!ParseNumber(Trimmed(count)))
      return BadInput(name, "line ", LineNumber(text, count), " is not a number of atoms");
    THAW_RETURN_IF_ERROR(
        AddModel(name, text, rest, *ParseNumber(Trimmed(count)), ParseGroAtom, structure));
  }
  return structure;
}

bool LooksLikePsf(std::string_view text) { return Trimmed(text).starts_with("PSF"); }

absl::StatusOr<Structure> ParsePsf(const std::string& name, std::string_view text) {
  std::vector<std::string_view> words;
  std::string_view rest = text;
  while (!rest.empty() && (words.size() < 2 || words[1] != "!NATOM"))
    SplitWords(TakeLine(rest), words);
  if (rest.empty() || !ParseNumber(words[0])) return BadInput(name, "has no atoms under !NATOM");
  const auto parse = [&](std::string_view line) -> std::optional<AtomRecord> {
    SplitWords(line, words);
    if (words.size() < 8) return std::nullopt;
    return AtomRecord{.name = words[4],
                      .residue_name = words[3],
                      .segment = words[1],
                      .residue_number = words[2]};
  };
  Structure structure{.has_coordinates = false};
  THAW_RETURN_IF_ERROR(AddModel(name, text, rest, *ParseNumber(words[0]), parse, structure));
  return structure;
}

absl::StatusOr<std::optional<Structure>> ParseStructure(const std::string& name,
                                                        std::string_view text) {
  const auto parse = LooksLikePsf(text)     ? ParsePsf
                     : LooksLikeGro(text)   ? ParseGro
                     : LooksLikeMmcif(text) ? ParseMmcif
                     : LooksLikePdb(text)   ? ParsePdb
                                            : nullptr;
  if (parse == nullptr) return std::nullopt;
  THAW_ASSIGN_OR_RETURN(Structure structure, parse(name, text));
  return structure;
}

}  // namespace thaw::io
