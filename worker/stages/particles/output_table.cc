#include "worker/stages/particles/output_table.h"

#include <numeric>
#include <utility>

#include "worker/io/cs_to_star.h"
#include "worker/stages/particles/intake.h"

namespace thaw::particles {
namespace {

void AddTable(const io::StarTable& input, const io::CsTable* cs, std::span<const Column> columns,
              std::span<const int64_t> rows, io::StarWriter& writer) {
  std::vector<std::string> labels = input.labels;
  std::vector<const io::CsColumn*> fields;
  if (cs != nullptr) fields = io::UnlabelledFields(*cs);
  std::erase_if(fields, [&](const io::CsColumn* field) {
    return input.Column(io::StarLabelOf(*field)).has_value();
  });
  for (const io::CsColumn* field : fields) labels.push_back(io::StarLabelOf(*field));
  std::vector<const Column*> sources(labels.size());  // Null where the input's value stays.
  for (const Column& column : columns) {
    if (const std::optional<int> place = input.Column(column.label)) {
      sources[*place] = &column;
    } else {
      labels.push_back(column.label);
      sources.push_back(&column);
    }
  }
  writer.BeginLoop(input.block, labels);
  writer.AddRows(rows.size(), [&](int64_t index, io::StarRow& out) {
    const int64_t row = rows[index];
    std::vector<std::string_view> values;
    values.reserve(input.labels.size());
    io::SplitStarRow(input.rows[row], values);
    for (size_t i = 0; i < sources.size(); ++i) {
      if (sources[i] != nullptr) {
        out.Add(sources[i]->value(row), sources[i]->decimals);
      } else if (i < values.size()) {
        out.Add(values[i]);
      } else {
        out.Add(fields[i - values.size()]->Text(row));
      }
    }
  });
}

}  // namespace

std::vector<Column> PoseColumns(const io::ParticleTable& table,
                                const std::function<std::optional<Pose>(int64_t row)>& pose) {
  const auto part = [&](double Pose::* member, bool in_pixels = false) {
    return [&table, pose, member, in_pixels](int64_t number) {
      const io::ParticleRow& row = table.rows[number];
      const io::OpticsGroup& group = table.groups[row.group];
      const std::optional<Pose> plain = pose(number);
      const Pose stated =
          plain ? io::Magnified(*plain, io::Inverse(group.aberrations.magnification)) : row.pose;
      return stated.*member / (in_pixels ? group.pixel_angstrom : 1);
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
  std::vector<int64_t> rows(table.rows.size());
  std::iota(rows.begin(), rows.end(), 0);
  return EncodeStar(table, columns, rows);
}

std::string EncodeStar(const io::ParticleTable& table, std::span<const Column> columns,
                       std::span<const int64_t> rows) {
  io::StarWriter writer(/*with_optics_groups=*/table.has_optics_table);
  for (int index = 0; index < std::ssize(table.star.tables()); ++index) {
    const io::StarTable& part = table.star.tables()[index];
    // With the user's optics in it, the table can be read again without their flags.
    std::vector<Column> own;
    for (const auto& [label, value] : table.supplied) {
      if (index == table.optics_index)
        own.push_back({label, [same = value](int64_t) { return same; }, value == 1 ? 0 : 6});
    }
    if (index == table.table_index) {
      own.insert(own.end(), columns.begin(), columns.end());
      AddTable(part, table.cs.get(), own, rows, writer);
    } else if (!own.empty()) {
      std::vector<int64_t> groups(part.rows.size());
      std::iota(groups.begin(), groups.end(), 0);
      AddTable(part, nullptr, own, groups, writer);
    } else {
      writer.AddTable(part);
    }
  }
  return std::move(writer).Finish();
}

}  // namespace thaw::particles
