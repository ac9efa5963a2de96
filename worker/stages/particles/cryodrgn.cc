#include "worker/stages/particles/cryodrgn.h"

#include <cmath>
#include <utility>

#include "proto/status_macros.h"
#include "worker/stages/particles/output_table.h"

namespace thaw::particles {
namespace {

double At(const io::NpyArray& ctf, int64_t row, io::CtfArrayColumn column) {
  return ctf.values[row * io::kCtfArrayColumns + column];
}

absl::StatusOr<io::ParticleTable> Rewritten(const io::ParticleTable& table,
                                            std::span<const Column> columns,
                                            const io::SuppliedOptics& supplied) {
  THAW_ASSIGN_OR_RETURN(io::StarFile star,
                        io::StarFile::Parse(table.star.name(), EncodeStar(table, columns)));
  THAW_ASSIGN_OR_RETURN(io::ParticleTable rewritten, io::ParticlesOf(std::move(star), supplied));
  rewritten.is_bare_stack = table.is_bare_stack;
  rewritten.cs = table.cs;
  rewritten.notes = table.notes;
  return rewritten;
}

absl::Status CheckCount(const io::ParticleTable& table, const char* flag, size_t count) {
  if (count == table.rows.size()) return absl::OkStatus();
  return io::BadInput(table.star.name(), "has ", table.rows.size(), " particles, but ", flag,
                      " has ", count, " rows");
}

}  // namespace

absl::StatusOr<io::ParticleTable> WithCtfArray(
    absl::FunctionRef<absl::StatusOr<io::ParticleTable>(const io::SuppliedOptics&)> read,
    const io::NpyArray& ctf, io::SuppliedOptics& supplied) {
  // The table's own optics come first, since they may differ from group to group.
  absl::StatusOr<io::ParticleTable> table = read(supplied);
  if (!table.ok()) {
    if (!supplied.voltage_kv) supplied.voltage_kv = At(ctf, 0, io::kVoltage);
    if (!supplied.spherical_aberration_mm)
      supplied.spherical_aberration_mm = At(ctf, 0, io::kSphericalAberration);
    if (!supplied.amplitude_contrast)
      supplied.amplitude_contrast = At(ctf, 0, io::kAmplitudeContrast);
    table = read(supplied);
  }
  THAW_RETURN_IF_ERROR(table.status());
  THAW_RETURN_IF_ERROR(CheckCount(*table, "--ctf", ctf.shape[0]));
  for (int64_t number = 0; number < ctf.shape[0]; ++number) {
    const io::ParticleRow& row = table->rows[number];
    const io::OpticsGroup& group = table->groups[row.group];
    const double width = At(ctf, number, io::kBox) * At(ctf, number, io::kPixel);
    if ((group.box_pixels > 0 &&
         std::abs(group.box_pixels * group.pixel_angstrom / width - 1) > 0.01) ||
        !io::Agree(row.ctf.voltage_kv, At(ctf, number, io::kVoltage)) ||
        !io::Agree(row.ctf.spherical_aberration_mm, At(ctf, number, io::kSphericalAberration)) ||
        !io::Agree(row.ctf.amplitude_contrast, At(ctf, number, io::kAmplitudeContrast))) {
      return io::BadInput(
          table->Locate(number),
          "--ctf has another width of the box, voltage, Cs or amplitude contrast than the table");
    }
  }
  const auto from = [&](io::CtfArrayColumn column) {
    return [&, column](int64_t row) { return At(ctf, row, column); };
  };
  const std::vector<Column> columns = {{"rlnDefocusU", from(io::kDefocusU)},
                                       {"rlnDefocusV", from(io::kDefocusV)},
                                       {"rlnDefocusAngle", from(io::kDefocusAngle)},
                                       {"rlnPhaseShift", from(io::kPhaseShift)}};
  return Rewritten(*table, columns, supplied);
}

absl::StatusOr<io::ParticleTable> WithPoses(const io::ParticleTable& table,
                                            const io::FileHandle& file, const io::NpyArray* ctf,
                                            const io::SuppliedOptics& supplied) {
  THAW_ASSIGN_OR_RETURN(std::vector<Pose> poses, io::ReadPoseArrays(file));
  THAW_RETURN_IF_ERROR(CheckCount(table, "--poses", poses.size()));
  for (size_t row = 0; row < poses.size(); ++row) {
    const io::OpticsGroup& group = table.groups[table.rows[row].group];
    if (group.box_pixels == 0 && ctf == nullptr) {
      return io::BadInput(table.star.name(),
                          "has no rlnImageSize, which the shifts of --poses need; give --ctf too");
    }
    const double width = group.box_pixels > 0 ? group.box_pixels * group.pixel_angstrom
                                              : At(*ctf, row, io::kBox) * At(*ctf, row, io::kPixel);
    poses[row].origin_x_angstrom *= width;
    poses[row].origin_y_angstrom *= width;
    poses[row] = io::Magnified(poses[row], group.aberrations.magnification);
  }
  return Rewritten(table, PoseColumns(table, [&](int64_t row) { return poses[row]; }), supplied);
}

}  // namespace thaw::particles
