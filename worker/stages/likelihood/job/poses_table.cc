#include "worker/stages/likelihood/job/poses_table.h"

#include <functional>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"

namespace thaw::likelihood {
namespace {

struct Column {
  const char* label;
  std::function<double(const io::ParticleRow&, const ParticleScore&)> value;
  int decimals = 4;
};

std::vector<Column> NewColumns(const io::ParticleTable& table, bool with_defocus) {
  const auto pose = [](double Pose::* member, double unit = 1) {
    return [=](const auto&, const ParticleScore& score) { return score.pose.*member / unit; };
  };
  const auto defocus = [](double Ctf::* member) {
    return [=](const io::ParticleRow& row, const ParticleScore& score) {
      return row.ctf.*member + score.defocus_change_angstrom;
    };
  };
  std::vector<Column> columns = {{"rlnAngleRot", pose(&Pose::rot_degrees)},
                                 {"rlnAngleTilt", pose(&Pose::tilt_degrees)},
                                 {"rlnAnglePsi", pose(&Pose::psi_degrees)}};
  // RELION reads origins in pixels from tables without optics groups. None may be left stale.
  if (table.has_optics_table || table.particles().Column("rlnOriginXAngst")) {
    columns.push_back({"rlnOriginXAngst", pose(&Pose::origin_x_angstrom)});
    columns.push_back({"rlnOriginYAngst", pose(&Pose::origin_y_angstrom)});
  }
  if (!table.has_optics_table || table.particles().Column("rlnOriginX")) {
    columns.push_back({"rlnOriginX", pose(&Pose::origin_x_angstrom, table.pixel_angstrom)});
    columns.push_back({"rlnOriginY", pose(&Pose::origin_y_angstrom, table.pixel_angstrom)});
  }
  if (with_defocus) {
    columns.push_back({"rlnDefocusU", defocus(&Ctf::defocus_u_angstrom), 1});
    columns.push_back({"rlnDefocusV", defocus(&Ctf::defocus_v_angstrom), 1});
    columns.push_back({"rlnDefocusAngle",
                       [](const auto& row, const auto&) { return row.ctf.defocus_angle_degrees; }});
  }
  columns.push_back(
      {"thawBestModel", [](const auto&, const auto& score) { return score.best_model; }, 0});
  columns.push_back({"thawLogLikelihood", [](const auto&, const ParticleScore& score) {
                       return score.best_model < 0 ? 0 : score.log_likelihood[score.best_model];
                     }});
  columns.push_back(
      {"thawSignalToNoise", [](const auto&, const auto& score) { return score.signal_to_noise; }});
  return columns;
}

void AddParticles(const io::ParticleTable& table, std::span<const ParticleScore* const> scores,
                  bool with_defocus, io::StarWriter& writer) {
  const io::StarTable& input = table.particles();
  const std::vector<Column> columns = NewColumns(table, with_defocus);
  std::vector<std::string> labels = input.labels;
  std::vector<int> places;
  for (const Column& column : columns) {
    places.push_back(input.Column(column.label).value_or(labels.size()));
    if (places.back() == labels.size()) labels.emplace_back(column.label);
  }
  writer.BeginLoop(input.block, labels);
  std::vector<std::string_view> values;
  std::vector<std::string> texts(columns.size());
  for (size_t number = 0; number < input.rows.size(); ++number) {
    const io::ParticleRow& row = table.rows[number];
    const ParticleScore left_out{.best_model = -1, .pose = row.pose};
    const ParticleScore& score = scores[number] != nullptr ? *scores[number] : left_out;
    io::SplitStarRow(input.rows[number], values);
    values.resize(labels.size());
    for (size_t i = 0; i < columns.size(); ++i) {
      texts[i] = absl::StrFormat("%.*f", columns[i].decimals, columns[i].value(row, score));
      values[places[i]] = texts[i];
    }
    writer.AddRow(values);
  }
}

}  // namespace

std::string PosesTable(const io::ParticleTable& table, std::span<const ParticleScore* const> scores,
                       bool with_defocus) {
  io::StarWriter writer(/*with_optics_groups=*/table.has_optics_table);
  for (const io::StarTable& part : table.star.tables()) {
    if (&part == &table.particles()) {
      AddParticles(table, scores, with_defocus, writer);
    } else {
      writer.AddTable(part);
    }
  }
  return std::move(writer).Finish();
}

}  // namespace thaw::likelihood
