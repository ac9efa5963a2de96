#include "worker/stages/inspect/tables.h"

#include <algorithm>
#include <functional>

#include "nlohmann/json.hpp"
#include "proto/status_macros.h"
#include "worker/io/micrograph_table.h"
#include "worker/io/particle_files.h"

namespace thaw::inspect {
namespace {

constexpr size_t kMostListed = 20;

// Values for the flags that a table needs, so that the rest of it can be read. In kSubstitutes'
// order.
struct StandIns {
  explicit StandIns(const std::function<bool(int)>& has) {
    constexpr std::array kValues = {1.0, 300.0, 2.7, 0.1};
    for (size_t i = 0; i < kValues.size(); ++i) {
      if (has(i)) continue;
      optics.*io::kSubstitutes[i].value = kValues[i];
      flags.emplace_back(io::kSubstitutes[i].flag);
    }
  }

  io::SuppliedOptics optics;
  std::vector<std::string> flags;
};

Json Unless(bool unknown, double value) { return unknown ? Json() : Json(value); }

Json DescribeMicroscope(const Ctf& ctf, const io::SuppliedOptics& unknown) {
  return {{"voltage_kv", Unless(unknown.voltage_kv.has_value(), ctf.voltage_kv)},
          {"spherical_aberration_mm",
           Unless(unknown.spherical_aberration_mm.has_value(), ctf.spherical_aberration_mm)},
          {"amplitude_contrast",
           Unless(unknown.amplitude_contrast.has_value(), ctf.amplitude_contrast)}};
}

Json DescribeDefocus(const Ctf& ctf) {
  return {{"defocus_u_angstrom", ctf.defocus_u_angstrom},
          {"defocus_v_angstrom", ctf.defocus_v_angstrom},
          {"defocus_angle_degrees", ctf.defocus_angle_degrees},
          {"phase_shift_degrees", ctf.phase_shift_degrees}};
}

Json DescribeParticles(const io::ParticleTable& table, const StandIns& stand_ins) {
  const bool lacks_pixel = stand_ins.optics.pixel_angstrom.has_value();
  std::vector<int64_t> counts(table.groups.size());
  for (const io::ParticleRow& row : table.rows) ++counts[row.group];
  Json groups = Json::array();
  for (size_t i = 0; i < std::min(kMostListed, counts.size()); ++i) {
    const auto& [first_row, pixel, box, filter, aberrations] = table.groups[i];
    Json group = {{"particles", counts[i]},
                  {"pixel_angstrom", Unless(lacks_pixel, pixel)},
                  {"box_pixels", box > 0 ? Json(box) : Json()}};
    group.update(DescribeMicroscope(table.rows[first_row].ctf, stand_ins.optics));
    if (filter != io::CtfFilter::kNone)
      group["ctf_filter"] =
          filter == io::CtfFilter::kPhaseFlipped ? "phase-flipped" : "premultiplied";
    if (!aberrations.odd_zernike.empty())
      group["odd_zernike_with_beam_tilt"] = aberrations.odd_zernike;
    if (!aberrations.even_zernike.empty()) group["even_zernike"] = aberrations.even_zernike;
    if (aberrations.magnification != io::Aberrations().magnification)
      group["magnification"] = aberrations.magnification;
    groups.push_back(group);
  }
  const io::ParticleRow& row = table.rows[0];
  Json first = {{"stack", table.stacks[0]}, {"image", row.section + 1}};
  if (table.has_defocus) first.update(DescribeDefocus(row.ctf));
  if (table.first_row_without_angles != 0)
    first["rot_tilt_psi_degrees"] = {row.pose.rot_degrees, row.pose.tilt_degrees,
                                     row.pose.psi_degrees};
  if (!lacks_pixel)
    first["origin_angstrom"] = {row.pose.origin_x_angstrom, row.pose.origin_y_angstrom};
  return {{"kind", "particles"},
          {"count", table.rows.size()},
          {"pixel_angstrom", Unless(lacks_pixel, table.pixel_angstrom)},
          {"has_defocus", table.has_defocus},
          {"has_poses", !table.first_row_without_angles},
          {"has_half_sets", table.has_half_sets},
          {"needs", stand_ins.flags},
          {"notes", table.notes},
          {"stack_count", table.stacks.size()},
          {"stacks", std::span(table.stacks).first(std::min(kMostListed, table.stacks.size()))},
          {"optics_group_count", counts.size()},
          {"optics_groups", groups},
          {"first", first}};
}

absl::StatusOr<Json> DescribeMicrographs(const io::FileHandle& file,
                                         std::span<const io::FileHandle> passthroughs,
                                         StandIns stand_ins) {
  stand_ins.optics.pixel_angstrom.reset();
  THAW_ASSIGN_OR_RETURN(const io::MicrographTable table,
                        io::ReadMicrographTable(file, stand_ins.optics, passthroughs));
  size_t picks = 0;
  for (const io::Micrograph& micrograph : table.micrographs) picks += micrograph.picks.size();
  const io::Micrograph& one = table.micrographs[0];
  Json first = {{"name", one.name},
                {"pixel_angstrom", Unless(one.pixel_angstrom == 0, one.pixel_angstrom)}};
  if (one.ctf) {
    first.update(DescribeMicroscope(*one.ctf, stand_ins.optics));
    first.update(DescribeDefocus(*one.ctf));
  }
  if (picks > 0) first["pick_pixels"] = {one.picks[0].x, one.picks[0].y};
  return Json{{"kind", picks > 0            ? "picks"
                       : table.lists_movies ? "movies"
                                            : "micrographs"},
              {"count", table.rows().rows.size()},
              {"micrographs", table.micrographs.size()},
              {"has_defocus", one.ctf.has_value()},
              {"first", first}};
}

// A sound table of something that thaw has no use for.
Json Unusable(int64_t rows, const absl::Status& refusal) {
  return {{"kind", "table"}, {"count", rows}, {"refused", std::string(refusal.message())}};
}

}  // namespace

absl::StatusOr<Json> DescribeStar(const io::FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(const io::StarFile star, io::StarFile::Read(file));
  const auto has = [&](const char* label) {
    return std::ranges::any_of(
        star.tables(), [&](const io::StarTable& table) { return table.Column(label).has_value(); });
  };
  const StandIns stand_ins([&](int i) {
    return has(io::kSubstitutes[i].label) ||
           (i == 0 && has("rlnDetectorPixelSize") && has("rlnMagnification"));
  });
  Json tables = Json::array();
  size_t most_rows = 0;
  for (const io::StarTable& table : star.tables()) {
    most_rows = std::max(most_rows, table.rows.size());
    if (tables.size() < kMostListed)
      tables.push_back(
          {{"block", table.block}, {"rows", table.rows.size()}, {"labels", table.labels}});
  }
  Json json;
  const absl::StatusOr<io::ParticleTable> particles = io::ParticlesOf(star, stand_ins.optics);
  if (particles.ok()) {
    json = DescribeParticles(*particles, stand_ins);
  } else if (io::IsTiltSeries(particles.status())) {
    json = Unusable(most_rows, particles.status());
    json["kind"] = "tilt series";
  } else if (has("rlnImageName")) {
    return particles.status();
  } else if (has("rlnMicrographName") || has("rlnMicrographMovieName")) {
    THAW_ASSIGN_OR_RETURN(json, DescribeMicrographs(file, {}, stand_ins));
  } else if (has("rlnCoordinateX")) {
    THAW_ASSIGN_OR_RETURN(const std::vector<io::Pick> picks, io::ReadPicks(file));
    json = {{"kind", "picks"}, {"count", picks.size()}};
  } else {
    json = Unusable(most_rows, particles.status());
  }
  json["format"] = "STAR";
  json["tables"] = tables;
  return json;
}

absl::StatusOr<Json> DescribeCs(const io::FileHandle& file,
                                std::span<const io::FileHandle> passthroughs) {
  THAW_ASSIGN_OR_RETURN(io::CsTable cs, io::ReadJoinedCs(file, passthroughs));
  const auto has = [&](const char* field) { return cs.rows > 0 && cs.Find(field) != nullptr; };
  constexpr std::array kOptics = {"blob/psize_A", "ctf/accel_kv", "ctf/cs_mm", "ctf/amp_contrast"};
  const StandIns stand_ins([&](int i) {
    return has(kOptics[i]) || (i > 0 && i < 3 && !has("blob/path") && has("mscope_params/cs_mm"));
  });
  Json first_row = Json::object();
  for (const io::CsColumn& column : cs.columns)
    first_row[column.name] = cs.rows > 0 ? Json(column.Text(0)) : Json();
  Json json;
  if (has("blob/path")) {
    THAW_ASSIGN_OR_RETURN(const io::ParticleTable table,
                          io::ParticlesOf(std::move(cs), stand_ins.optics));
    json = DescribeParticles(table, stand_ins);
    if (!table.has_defocus) json["needs"] = {"--passthrough"};
  } else if (has("micrograph_blob/path") || has("movie_blob/path") ||
             has("location/micrograph_path")) {
    THAW_ASSIGN_OR_RETURN(json, DescribeMicrographs(file, passthroughs, stand_ins));
  } else {
    json = Unusable(cs.rows, io::ParticlesOf(cs, {}).status());
  }
  json["format"] = "cryoSPARC";
  json["fields_of_first_row"] = first_row;
  return json;
}

}  // namespace thaw::inspect
