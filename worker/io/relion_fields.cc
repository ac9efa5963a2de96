#include "worker/io/relion_fields.h"

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "proto/status_macros.h"
#include "worker/io/text.h"

namespace thaw::io {
namespace {

constexpr const char* kTiltSeries = "describes tilt series or subtomograms";

constexpr std::array kCtfFields = {
    Field{"rlnDefocusU", &Numbers::defocus_u},
    Field{"rlnDefocusV", &Numbers::defocus_v},
    Field{"rlnDefocusAngle", &Numbers::defocus_angle},
    Field{"rlnVoltage", &Numbers::voltage, 10, 3000},
    Field{"rlnSphericalAberration", &Numbers::spherical_aberration, -20, 20},
    Field{"rlnAmplitudeContrast", &Numbers::amplitude_contrast, 0, 1},
    Field{"rlnPhaseShift", &Numbers::phase_shift},
    Field{"rlnCtfBfactor", &Numbers::b_factor},
    Field{"rlnCtfScalefactor", &Numbers::scale},
    Field{"rlnDetectorPixelSize", &Numbers::detector_pixel},
    Field{"rlnMagnification", &Numbers::magnification, 0, 1e8},
};

}  // namespace

Cursor::Cursor(const StarFile& star, const StarTable& table, std::span<const Field> fields)
    : star_(star), table_(table) {
  for (const std::span<const Field> list : {std::span<const Field>(kCtfFields), fields}) {
    for (const Field& field : list) {
      if (const auto column = table.Column(field.label)) fields_.emplace_back(&field, *column);
    }
  }
}

absl::StatusOr<double> Cursor::Number(int column) const {
  if (const auto number = ParseNumber(values_[column])) return *number;
  return Fault(table_.labels[column], " is ", Quoted(values_[column]), ", not a number");
}

absl::Status Cursor::Read(Numbers& numbers) const {
  for (const auto& [field, column] : fields_) {
    const std::optional<double> value = ParseNumber(values_[column]);
    if (!value) return Number(column).status();
    if (*value < field->lowest || *value > field->highest) {
      return Fault(field->label, " is ", *value, ", outside ", field->lowest, " to ",
                   field->highest);
    }
    numbers.*field->member = *value;
  }
  return absl::OkStatus();
}

absl::Status Cursor::ReadList(const char* label, std::vector<double>& list) const {
  constexpr size_t kLongest = 100;
  const auto column = table_.Column(label);
  if (!column) return absl::OkStatus();
  for (const auto word :
       absl::StrSplit(std::string(values_[*column]), absl::ByAnyChar("[], "), absl::SkipEmpty())) {
    const auto number = ParseNumber({word.data(), word.size()});
    if (!number || std::abs(*number) > 1e9 || list.size() == kLongest)
      return Fault(label, " is not a short list of numbers");
    list.push_back(*number);
  }
  return absl::OkStatus();
}

absl::Status Cursor::CheckAgainst(const SuppliedOptics& supplied, const Numbers& numbers) const {
  for (const Substitute& substitute : kSubstitutes) {
    const std::optional<double>& value = supplied.*substitute.value;
    if (value && !Agree(*value, numbers.*substitute.member)) {
      return Fault(substitute.label, " is ", numbers.*substitute.member, ", but ", substitute.flag,
                   " says ", *value, "; correct one, or drop the option");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<OpticsTable> OpticsTable::Read(const StarFile& star, const StarTable& rows,
                                              std::span<const Field> fields,
                                              const SuppliedOptics& supplied) {
  OpticsTable table;
  table.name_ = star.name();
  table.rows_ = &rows;
  for (const StarTable& other : star.tables()) {
    if (&other != &rows && other.Column("rlnOpticsGroup") &&
        (!table.exists() || other.block == "optics")) {
      table.optics_ = &other;
    }
  }
  THAW_RETURN_IF_ERROR(table.CheckPair("rlnDefocusU", "rlnDefocusV"));
  table.has_defocus_angle_ = table.Has("rlnDefocusAngle");
  Group defaults;
  for (const Substitute& substitute : kSubstitutes) {
    defaults.numbers.*substitute.member = (supplied.*substitute.value).value_or(0);
  }
  if (!table.exists()) {
    table.groups_[0] = defaults;
    return table;
  }
  const StarTable& optics = *table.optics_;
  const int number_column = *optics.Column("rlnOpticsGroup");
  Cursor cursor(star, optics, fields);
  for (size_t row = 0; row < optics.rows.size(); ++row) {
    cursor.MoveTo(row);
    THAW_ASSIGN_OR_RETURN(const double number, cursor.Number(number_column));
    const auto [entry, added] = table.groups_.emplace(number, defaults);
    if (!added) return cursor.Fault("optics group ", number, " is defined twice");
    Group& group = entry->second;
    THAW_RETURN_IF_ERROR(cursor.Read(group.numbers));
    THAW_RETURN_IF_ERROR(cursor.ReadList("rlnOddZernike", group.aberrations.odd_zernike));
    THAW_RETURN_IF_ERROR(cursor.ReadList("rlnEvenZernike", group.aberrations.even_zernike));
  }
  table.group_column_ = rows.Column("rlnOpticsGroup");
  if (!table.group_column_ && table.groups_.size() != 1) {
    return BadInput(star.name(), "the column rlnOpticsGroup is missing from data_", rows.block);
  }
  return table;
}

absl::Status OpticsTable::CheckPair(const char* a, const char* b) const {
  if (Has(a) == Has(b)) return absl::OkStatus();
  return BadInput(name_, "the column ", Has(a) ? b : a, " is missing beside ", Has(a) ? a : b);
}

absl::Status OpticsTable::CheckComplete(const SuppliedOptics& supplied, bool needs_pixel) const {
  std::vector<std::string> labels;
  std::vector<std::string> flags;
  for (const Substitute& substitute : kSubstitutes) {
    if (Has(substitute.label) || supplied.*substitute.value ||
        (substitute.member == &Numbers::pixel && !needs_pixel))
      continue;
    labels.emplace_back(substitute.label);
    flags.emplace_back(substitute.flag);
  }
  if (labels.empty()) return absl::OkStatus();
  return BadInput(name_, absl::StrJoin(labels, ", "), labels.size() > 1 ? " are" : " is",
                  " missing; give ", absl::StrJoin(flags, ", "));
}

absl::StatusOr<const OpticsTable::Group*> OpticsTable::ReadRow(const Cursor& cursor,
                                                               Numbers& numbers) const {
  auto entry = groups_.begin();
  if (group_column_) {
    THAW_ASSIGN_OR_RETURN(const double number, cursor.Number(*group_column_));
    entry = groups_.find(number);
    if (entry == groups_.end())
      return cursor.Fault("optics group ", number, " is not in the optics table");
  }
  numbers = entry->second.numbers;
  THAW_RETURN_IF_ERROR(cursor.Read(numbers));
  if (!has_defocus_angle_ && numbers.defocus_u != numbers.defocus_v) {
    return cursor.Fault("the defocus is astigmatic, but the column rlnDefocusAngle is missing");
  }
  return &entry->second;
}

absl::Status TiltSeries(const std::string& name, const std::string& evidence) {
  return BadInput(name, kTiltSeries, " (", evidence, "); thaw reads single-particle images only");
}

bool IsTiltSeries(const absl::Status& refusal) {
  return absl::StrContains(refusal.message(), kTiltSeries);
}

absl::Status RefuseTiltSeries(const StarFile& star) {
  for (const StarTable& table : star.tables()) {
    for (const char* label :
         {"rlnTomoName", "rlnTomoParticleName", "rlnCtfImage", "rlnTomoNominalStageTiltAngle"}) {
      if (table.Column(label)) return TiltSeries(star.name(), absl::StrCat("it has ", label));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckDefocusUnit(const std::string& name, double largest_defocus) {
  if (largest_defocus >= 20) return absl::OkStatus();
  return BadInput(name, "rlnDefocusU is under 20 in every row, but its unit is the angstrom");
}

}  // namespace thaw::io
