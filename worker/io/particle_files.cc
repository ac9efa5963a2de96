#include "worker/io/particle_files.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "proto/status_macros.h"
#include "worker/io/cs_to_star.h"
#include "worker/io/file_kind.h"
#include "worker/io/gzip.h"
#include "worker/io/limits.h"
#include "worker/io/pickle.h"
#include "worker/io/rotations.h"
#include "worker/io/text.h"

namespace thaw::io {
namespace {

bool IsRotation(std::span<const double, 9> a) {
  for (int i = 0; i < 3; ++i) {
    const int j = (i + 1) % 3;
    const int k = (i + 2) % 3;
    // The rows are orthonormal, and the third is the cross product of the first two.
    const double length = std::hypot(a[3 * i], a[3 * i + 1], a[3 * i + 2]);
    if (!(std::abs(length - 1) < 1e-2 &&
          std::abs(a[j] * a[3 + k] - a[k] * a[3 + j] - a[6 + i]) < 1e-2))
      return false;
  }
  return true;
}

}  // namespace

absl::StatusOr<CsTable> ReadJoinedCs(const FileHandle& file,
                                     std::span<const FileHandle> passthroughs) {
  THAW_ASSIGN_OR_RETURN(CsTable table, ReadCs(file));
  for (const FileHandle& passthrough : passthroughs) {
    THAW_ASSIGN_OR_RETURN(const CsTable more, ReadCs(passthrough));
    THAW_RETURN_IF_ERROR(JoinPassthrough(more, table));
  }
  return table;
}

absl::StatusOr<ParticleTable> ParticlesOf(CsTable cs, const SuppliedOptics& supplied) {
  THAW_ASSIGN_OR_RETURN(StarFile star, ParticlesToStar(cs, supplied));
  THAW_ASSIGN_OR_RETURN(ParticleTable table, ParticlesOf(std::move(star), supplied));
  table.cs = std::make_shared<const CsTable>(std::move(cs));
  return table;
}

absl::StatusOr<ParticleTable> ListImages(const std::string& name,
                                         std::span<const NamedStack> stacks,
                                         const SuppliedOptics& supplied, const NpyArray* ctf) {
  CsTable cs{name};
  for (const NamedStack& stack : stacks) cs.rows += stack.shape.count;
  if (cs.rows > kMostRows) return BadInput(name, "holds over ", kMostRows, " images");
  if (ctf != nullptr && ctf->shape[0] != cs.rows) {
    return BadInput(name, "holds ", cs.rows, " images, but --ctf has ", ctf->shape[0], " rows");
  }
  std::vector<std::string> missing;
  for (const Substitute& substitute : kSubstitutes) {
    const bool in_headers = substitute.member == &Numbers::pixel &&
                            std::ranges::all_of(stacks, [](const NamedStack& stack) {
                              return stack.shape.pixel_angstrom > 0;
                            });
    if (ctf == nullptr && !in_headers && !(supplied.*substitute.value))
      missing.emplace_back(substitute.flag);
  }
  if (!missing.empty()) {
    return BadInput(name, "is a stack without a table; give its STAR file instead, or --ctf, or ",
                    absl::StrJoin(missing, ", "));
  }

  std::vector<std::string_view> paths;
  std::vector<double> sections;
  std::vector<double> boxes;
  std::vector<double> pixels;
  for (const auto& [path, shape] : stacks) {
    for (int section = 0; section < shape.count; ++section) {
      const double* own = ctf == nullptr ? nullptr : &ctf->values[paths.size() * kCtfArrayColumns];
      pixels.push_back(own != nullptr ? own[kBox] * own[kPixel] / shape.width
                                      : supplied.pixel_angstrom.value_or(shape.pixel_angstrom));
      paths.push_back(path);
      sections.push_back(section);
      boxes.push_back(shape.width);
    }
  }
  cs.columns = {CsColumn::OfTexts("blob/path", paths),
                CsColumn::OfNumbers("blob/idx", "<u4", sections),
                CsColumn::OfNumbers("blob/shape", "<u4", boxes),
                CsColumn::OfNumbers("blob/psize_A", "<f8", pixels)};
  constexpr std::array kCtfFields = {"df1_A", "df2_A",        "df_angle_rad",   "accel_kv",
                                     "cs_mm", "amp_contrast", "phase_shift_rad"};
  for (int column = kDefocusU; ctf != nullptr && column < kCtfArrayColumns; ++column) {
    const double unit = column == kDefocusAngle || column == kPhaseShift ? Radians(1) : 1;
    std::vector<double> values(cs.rows);
    for (int64_t row = 0; row < cs.rows; ++row)
      values[row] = unit * ctf->values[row * kCtfArrayColumns + column];
    cs.columns.push_back(
        CsColumn::OfNumbers(absl::StrCat("ctf/", kCtfFields[column - kDefocusU]), "<f8", values));
  }
  THAW_ASSIGN_OR_RETURN(StarFile star, ParticlesToStar(cs, supplied));
  THAW_ASSIGN_OR_RETURN(ParticleTable table, ParticlesOf(std::move(star), supplied));
  table.is_bare_stack = stacks[0].name == name;
  return table;
}

absl::StatusOr<std::vector<std::string>> ReadStackList(const FileHandle& file) {
  const auto names_in = [](std::string_view text, size_t most) {
    std::vector<std::string> names;
    while (!text.empty() && names.size() < most) {
      const std::string_view line = Trimmed(TakeLine(text));
      if (!line.empty() && !line.starts_with('#')) names.emplace_back(line);
    }
    return names;
  };
  THAW_ASSIGN_OR_RETURN(const FileKind kind, KindOf(file));
  THAW_ASSIGN_OR_RETURN(const std::string start, ReadUnzippedStart(file, 1 << 16));
  const std::vector<std::string> first = names_in(WithoutByteOrderMark(start), 1);
  if (kind != FileKind::kText || first.empty() || first[0].find(".mrc") == std::string::npos ||
      start.find("loop_") != std::string::npos) {
    return std::vector<std::string>();
  }
  THAW_ASSIGN_OR_RETURN(const std::string text, ReadText(file));
  return names_in(text, text.size());
}

absl::StatusOr<NpyArray> ReadCtfArray(const FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(const FileKind kind, KindOf(file));
  if (kind != FileKind::kPickle && kind != FileKind::kNumpy)
    return WrongKind(file->name(), kind, "cryoDRGN's ctf.pkl");
  THAW_ASSIGN_OR_RETURN(NpyArray array, ReadArray(file));
  if (array.shape.size() != 2 || array.shape[0] == 0 || array.shape[1] != kCtfArrayColumns) {
    return BadInput(file->name(), "has the shape (", absl::StrJoin(array.shape, ", "),
                    "), but cryoDRGN's CTFs are particles x 9");
  }
  const auto bad =
      std::ranges::find_if_not(array.values, [](double value) { return std::abs(value) <= 1e6; });
  if (bad == array.values.end()) return array;
  return BadInput(file->name(), "row ", (bad - array.values.begin()) / kCtfArrayColumns + 1,
                  " holds ", *bad);
}

absl::StatusOr<std::vector<Pose>> ReadPoseArrays(const FileHandle& file) {
  const std::string& name = file->name();
  THAW_ASSIGN_OR_RETURN(const Pickle pickle, ReadPickle(file));
  const PickleValue& root = pickle.root();
  const bool is_list = root.kind == PickleValue::Kind::kList && !root.items.empty();
  const NpyArray& rotations = (is_list ? *root.items[0] : root).array;
  const int64_t count = rotations.shape.empty() ? 0 : rotations.shape[0];
  if (rotations.shape != std::vector<int64_t>{count, 3, 3} &&
      rotations.shape != std::vector<int64_t>{count, 9}) {
    return BadInput(
        name, "does not hold cryoDRGN's poses: rotations of particles x 3 x 3, and perhaps shifts");
  }
  const bool has_shifts =
      is_list && root.items.size() > 1 && (root.items[1]->kind != PickleValue::Kind::kNone);
  const NpyArray* shifts = has_shifts ? &root.items[1]->array : nullptr;
  if (has_shifts && shifts->shape != std::vector<int64_t>{count, 2}) {
    return BadInput(name, "its shifts are not ", count, " x 2, to match its rotations");
  }
  std::vector<Pose> poses(count);
  for (int64_t row = 0; row < count; ++row) {
    const auto matrix = std::span(rotations.values).subspan(9 * row).first<9>();
    if (!IsRotation(matrix)) return BadInput(name, "row ", row + 1, " is not a rotation matrix");
    Pose& pose = poses[row] = PoseOfMatrix(matrix);
    if (!has_shifts) continue;
    pose.origin_x_angstrom = shifts->values[2 * row];
    pose.origin_y_angstrom = shifts->values[2 * row + 1];
    if (!(std::hypot(pose.origin_x_angstrom, pose.origin_y_angstrom) <= 1)) {
      return BadInput(name, "row ", row + 1,
                      ": the shift is not a fraction of the box; was it saved in pixels?");
    }
  }
  return poses;
}

absl::StatusOr<ParticleTable> ReadParticleTable(const FileHandle& file,
                                                const SuppliedOptics& supplied) {
  THAW_ASSIGN_OR_RETURN(const FileKind kind, KindOf(file));
  if (kind == FileKind::kText) {
    THAW_ASSIGN_OR_RETURN(StarFile star, StarFile::Read(file));
    return ParticlesOf(std::move(star), supplied);
  }
  if (kind == FileKind::kCryosparc) {
    THAW_ASSIGN_OR_RETURN(CsTable cs, ReadCs(file));
    return ParticlesOf(std::move(cs), supplied);
  }
  if (kind == FileKind::kPickle) {
    return BadInput(file->name(),
                    "is a pickle; give it with --poses or --ctf, and the stack with --particles");
  }
  if (kind != FileKind::kMrc && kind != FileKind::kTiff)
    return WrongKind(file->name(), kind, "a table or stack of particles");
  THAW_ASSIGN_OR_RETURN(const auto images, OpenImages(file));
  return ListImages(file->name(), std::array{NamedStack{file->name(), images->shape()}}, supplied);
}

}  // namespace thaw::io
