#include "worker/io/star_to_cs.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <functional>

#include "worker/io/numbers.h"
#include "worker/io/rotations.h"
#include "worker/io/text.h"

namespace thaw::io {
namespace {

constexpr std::array kLabelsWithFields = {
    "rlnImageName",           "rlnDefocusU",          "rlnDefocusV",
    "rlnDefocusAngle",        "rlnPhaseShift",        "rlnVoltage",
    "rlnSphericalAberration", "rlnAmplitudeContrast", "rlnCtfBfactor",
    "rlnCtfScalefactor",      "rlnOriginX",           "rlnOriginY",
    "rlnOriginXAngst",        "rlnOriginYAngst",      "rlnAngleRot",
    "rlnAngleTilt",           "rlnAnglePsi",          "cs/uid"};

// The uid that the particle came with. Otherwise one that follows from its row and image, so that
// two selections from one table agree.
uint64_t UidOf(std::string_view known, int64_t row, std::string_view image) {
  uint64_t uid = 0;
  if (std::from_chars(known.begin(), known.end(), uid).ec == std::errc()) return uid;
  constexpr uint64_t kFnvPrime = 0x100000001B3;
  uid = 0xCBF29CE484222325;
  for (const char c : absl::StrCat(row, "@", std::string(image)))
    uid = (uid ^ (c & 0xFF)) * kFnvPrime;
  return uid;
}

// Numbers if they all are, and if they are short enough to lose no digit.
CsColumn CarriedColumn(const std::string& label, std::span<const std::string_view> texts) {
  constexpr size_t kExactDigits = 15;
  std::vector<double> numbers;
  for (const std::string_view text : texts) {
    const std::optional<double> number = ParseNumber(text);
    if (!number || text.size() > kExactDigits) return CsColumn::OfTexts("star/" + label, texts);
    numbers.push_back(*number);
  }
  return CsColumn::OfNumbers("star/" + label, "<f8", numbers);
}

void AddStarColumns(const ParticleTable& table, std::span<const int64_t> rows, CsTable& cs) {
  const StarTable& star = table.particles();
  std::vector<std::vector<std::string_view>> columns(star.labels.size());
  std::vector<std::string_view> values;
  for (const int64_t row : rows) {
    SplitStarRow(star.rows[row], values);
    for (size_t i = 0; i < values.size(); ++i) columns[i].push_back(values[i]);
  }
  const std::optional<int> known = star.Column("cs/uid");
  const std::vector<std::string_view>& images = columns[*star.Column("rlnImageName")];
  std::vector<uint64_t> uids(rows.size());
  for (size_t i = 0; i < rows.size(); ++i)
    uids[i] = UidOf(known ? columns[*known][i] : "", rows[i], images[i]);
  AppendBytes<uint64_t>(uids, cs.columns.insert(cs.columns.begin(), {"uid", {'u', 8}})->bytes);
  for (size_t i = 0; i < columns.size(); ++i) {
    const bool lacks_pose =
        table.first_row_without_angles &&
        (star.labels[i].starts_with("rlnAngle") || star.labels[i].starts_with("rlnOrigin"));
    if (lacks_pose || std::ranges::count(kLabelsWithFields, star.labels[i]) == 0)
      cs.columns.push_back(CarriedColumn(star.labels[i], columns[i]));
  }
}

}  // namespace

absl::StatusOr<CsTable> ParticlesToCs(const ParticleTable& table, std::span<const int64_t> rows,
                                      std::vector<std::string>& notes) {
  const std::string& name = table.star.name();
  std::vector<ZernikeSum> odd;
  std::vector<ZernikeSum> even;
  bool loses_terms = false;
  for (const OpticsGroup& group : table.groups) {
    if (group.filter != CtfFilter::kNone) {
      return BadInput(name,
                      "a .cs file cannot say that images are phase-flipped or premultiplied; use "
                      "--format star");
    }
    odd.push_back(ZernikeSum::Odd(group.aberrations));
    even.push_back(ZernikeSum::Even(group.aberrations));
    const std::vector<double>& terms = group.aberrations.odd_zernike;
    for (size_t i = 6; i < terms.size(); ++i) loses_terms |= terms[i] != 0;
  }
  if (loses_terms)
    notes.push_back(
        name + ": odd aberrations beyond trefoil have no place in a .cs file, and were dropped");

  // With the even terms that defocus, Cs and phase shift can take.
  std::vector<ParticleRow> chosen(rows.size());
  std::vector<std::string_view> paths(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    chosen[i] = table.rows[rows[i]];
    chosen[i].ctf = WithEvenTerms(chosen[i].ctf, even[chosen[i].group]);
    paths[i] = table.stacks[chosen[i].stack];
  }
  CsTable cs{name, std::ssize(rows), {CsColumn::OfTexts("blob/path", paths)}};
  using Row = const ParticleRow&;
  const auto add = [&](const char* field, const char* type, int count,
                       const std::function<double(Row, int)>& value) {
    std::vector<double> values(chosen.size() * count);
    for (size_t i = 0; i < values.size(); ++i) values[i] = value(chosen[i / count], i % count);
    cs.columns.push_back(CsColumn::OfNumbers(field, type, values, count));
  };
  const auto pixel = [&](Row row, int) { return table.groups[row.group].pixel_angstrom; };
  add("blob/idx", "<u4", 1, [](Row row, int) { return row.section; });
  add("blob/shape", "<u4", 2, [&](Row row, int) { return table.groups[row.group].box_pixels; });
  add("blob/psize_A", "<f4", 1, pixel);
  add("blob/sign", "<f4", 1,
      [](Row, int) { return -1; });  // Bright particles, as RELION extracts them.
  if (table.has_defocus) {
    cs.columns.push_back(
        CsColumn::OfTexts("ctf/type", std::vector<std::string_view>(rows.size(), "imported")));
    add("ctf/exp_group_id", "<u4", 1, [](Row row, int) { return row.group; });
    for (const auto& [field, member] : {std::pair("ctf/accel_kv", &Ctf::voltage_kv),
                                        {"ctf/cs_mm", &Ctf::spherical_aberration_mm},
                                        {"ctf/amp_contrast", &Ctf::amplitude_contrast},
                                        {"ctf/df1_A", &Ctf::defocus_u_angstrom},
                                        {"ctf/df2_A", &Ctf::defocus_v_angstrom},
                                        {"ctf/scale", &Ctf::scale},
                                        {"ctf/bfactor", &Ctf::b_factor_angstrom2}}) {
      add(field, "<f4", 1, [own = member](Row row, int) { return row.ctf.*own; });
    }
    add("ctf/df_angle_rad", "<f4", 1,
        [](Row row, int) { return Radians(row.ctf.defocus_angle_degrees); });
    add("ctf/phase_shift_rad", "<f4", 1,
        [](Row row, int) { return Radians(row.ctf.phase_shift_degrees); });
    const auto odd_part = [&](Row row, int power, int axis) {
      const std::complex<double> coefficient = odd[row.group].Coefficient(1, power);
      return axis == 0 ? coefficient.real() : -coefficient.imag();
    };
    add("ctf/shift_A", "<f4", 2,
        [&](Row row, int axis) { return odd_part(row, 0, axis) / (-2 * kPi) + 0.0; });
    add("ctf/tilt_A", "<f4", 2, [&](Row row, int axis) {
      return odd_part(row, 1, axis) / ComaPerTiltAngstrom(row.ctf.voltage_kv) + 0.0;
    });
    add("ctf/trefoil_A", "<f4", 2, [&](Row row, int axis) {
      const std::complex<double> term = odd[row.group].Coefficient(3, 0);
      return (axis == 0 ? term.real() : -term.imag()) / TrefoilPerAngstrom(row.ctf.voltage_kv) +
             0.0;
    });
    add("ctf/tetra_A", "<f4", 4, [](Row row, int i) {
      const Ctf& ctf = row.ctf;
      const std::array terms = {ctf.quartic_cos2, ctf.quartic_sin2, ctf.quartic_cos4,
                                ctf.quartic_sin4};
      return -terms[i] / TetrafoilPerAngstrom(ctf.voltage_kv, i) + 0.0;
    });
    add("ctf/anisomag", "<f4", 4, [&](Row row, int i) {
      return table.groups[row.group].aberrations.magnification[i] - (i % 3 == 0 ? 1 : 0);
    });
  }
  if (!table.first_row_without_angles) {
    add("alignments3D/split", "<u4", 1, [](Row row, int) { return row.half; });
    add("alignments3D/shift", "<f4", 2, [&](Row row, int axis) {
      return (axis == 0 ? row.pose.origin_x_angstrom : row.pose.origin_y_angstrom) / pixel(row, 0);
    });
    add("alignments3D/pose", "<f4", 3,
        [](Row row, int axis) { return RotationVectorOf(row.pose)[axis]; });
    add("alignments3D/psize_A", "<f4", 1, pixel);
    for (const char* field : {"alignments3D/alpha", "alignments3D/class_posterior"})
      add(field, "<f4", 1, [](Row, int) { return 1; });
  }
  AddStarColumns(table, rows, cs);
  return cs;
}

}  // namespace thaw::io
