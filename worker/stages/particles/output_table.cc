#include "worker/stages/particles/output_table.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "worker/stages/particles/intake.h"

namespace thaw::particles {
namespace {

void AddParticles(const io::ParticleTable& table, std::span<const Column> columns,
                  std::span<const int64_t> rows, io::StarWriter& writer) {
  const io::StarTable& input = table.particles();
  std::vector<std::string> labels = input.labels;
  std::vector<int> places;
  for (const Column& column : columns) {
    places.push_back(input.Column(column.label).value_or(labels.size()));
    if (places.back() == labels.size()) labels.push_back(column.label);
  }
  writer.BeginLoop(input.block, labels);
  std::vector<std::string_view> values;
  std::vector<std::string> texts(columns.size());
  for (const int64_t row : rows) {
    io::SplitStarRow(input.rows[row], values);
    values.resize(labels.size());
    for (size_t i = 0; i < columns.size(); ++i) {
      texts[i] = absl::StrFormat("%.*f", columns[i].decimals, columns[i].value(row));
      values[places[i]] = texts[i];
    }
    writer.AddRow(values);
  }
}

}  // namespace

std::vector<Column> PoseColumns(const io::ParticleTable& table,
                                const std::function<std::optional<Pose>(int64_t row)>& pose) {
  const auto part = [&](double Pose::* member, bool in_pixels = false) {
    return [&table, pose, member, in_pixels](int64_t number) {
      const io::ParticleRow& row = table.rows[number];
      const double value = pose(number).value_or(row.pose).*member;
      return in_pixels ? value / table.groups[row.group].pixel_angstrom : value;
    };
  };
  std::vector<Column> columns = {{"rlnAngleRot", part(&Pose::rot_degrees)},
                                 {"rlnAngleTilt", part(&Pose::tilt_degrees)},
                                 {"rlnAnglePsi", part(&Pose::psi_degrees)}};
  // RELION reads origins in pixels from tables without optics groups. None may be left stale.
  if (table.has_optics_table || table.particles().Column("rlnOriginXAngst")) {
    columns.push_back({"rlnOriginXAngst", part(&Pose::origin_x_angstrom)});
    columns.push_back({"rlnOriginYAngst", part(&Pose::origin_y_angstrom)});
  }
  if (!table.has_optics_table || table.particles().Column("rlnOriginX")) {
    columns.push_back({"rlnOriginX", part(&Pose::origin_x_angstrom, /*in_pixels=*/true)});
    columns.push_back({"rlnOriginY", part(&Pose::origin_y_angstrom, /*in_pixels=*/true)});
  }
  return columns;
}

std::string EncodeStar(const io::ParticleTable& table, std::span<const Column> columns) {
  return EncodeStar(table, columns, AllRows(table));
}

std::string EncodeStar(const io::ParticleTable& table, std::span<const Column> columns,
                       std::span<const int64_t> rows) {
  io::StarWriter writer(/*with_optics_groups=*/table.has_optics_table);
  for (const io::StarTable& part : table.star.tables()) {
    if (&part == &table.particles()) {
      AddParticles(table, columns, rows, writer);
    } else {
      writer.AddTable(part);
    }
  }
  return std::move(writer).Finish();
}

}  // namespace thaw::particles
