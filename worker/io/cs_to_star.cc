#include "worker/io/cs_to_star.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "proto/status_macros.h"
#include "worker/io/rotations.h"

namespace thaw::io {
namespace {

// A field that becomes a column as factor × value + offset.
struct Plain {
  const char* field;
  const char* label;
  double factor = 1;
  double offset = 0;
  int decimals = 6;
};

constexpr auto kMicroscope = std::to_array<Plain>({
    {"ctf/accel_kv", "rlnVoltage"},
    {"ctf/cs_mm", "rlnSphericalAberration"},
    {"ctf/amp_contrast", "rlnAmplitudeContrast"},
    {"mscope_params/accel_kv", "rlnVoltage"},
    {"mscope_params/cs_mm", "rlnSphericalAberration"},
});
constexpr auto kCtf = std::to_array<Plain>({
    {"ctf/df1_A", "rlnDefocusU"},
    {"ctf/df2_A", "rlnDefocusV"},
    {"ctf/df_angle_rad", "rlnDefocusAngle", Degrees(1)},
    {"ctf/phase_shift_rad", "rlnPhaseShift", Degrees(1)},
    {"ctf/bfactor", "rlnCtfBfactor"},
});
constexpr auto kParticleOptics = std::to_array<Plain>({
    {"blob/psize_A", "rlnImagePixelSize"},
    {"blob/shape", "rlnImageSize", 1, 0, 0},
});
constexpr auto kMicrographOptics = std::to_array<Plain>({
    {"micrograph_blob/psize_A", "rlnMicrographPixelSize"},
    {"location/micrograph_psize_A", "rlnMicrographPixelSize"},
    {"movie_blob/psize_A", "rlnMicrographOriginalPixelSize"},
});

// A leading > marks a path that starts at the table's folder, which is searched anyway.
std::string PathIn(const CsColumn& column, int64_t row) {
  const std::string path = column.Text(row);
  return path.starts_with('>') ? path.substr(1) : path;
}

// A table's labels, and what writes a row's values for them.
struct Columns {
  using Write = std::function<void(int64_t row, StarRow& out)>;

  bool Has(std::string_view label) const { return std::ranges::count(labels, label) > 0; }
  void Add(const std::vector<std::string>& more, Write write) {
    labels.insert(labels.end(), more.begin(), more.end());
    writers.push_back(std::move(write));
  }
  void AddPlain(const CsTable& cs, std::span<const Plain> list) {
    for (const Plain& plain : list) {
      const CsColumn* column = cs.Find(plain.field);
      if (column == nullptr || Has(plain.label)) continue;
      Add({plain.label}, [column, plain](int64_t row, StarRow& out) {
        out.Add(plain.factor * column->Number(row) + plain.offset, plain.decimals);
      });
      sources.push_back(column);
    }
  }
  void AddPath(const CsColumn* column, const char* label) {
    if (column == nullptr || Has(label)) return;
    Add({label}, [column](int64_t row, StarRow& out) { out.Add(PathIn(*column, row)); });
  }
  void WriteRow(int64_t row, StarRow& out) const {
    for (const Write& write : writers) write(row, out);
  }

  std::vector<std::string> labels;
  std::vector<Write> writers;
  std::vector<const CsColumn*> sources;  // Of optics: rows that agree in these share a group.
};

absl::StatusOr<StarFile> Assemble(const CsTable& cs, Columns optics, const char* block,
                                  Columns rows) {
  if (const CsColumn* exposures = cs.Find("ctf/exp_group_id")) optics.sources.push_back(exposures);
  std::map<std::string, int> numbers;
  std::vector<int64_t> first_rows;
  std::vector<int> groups(cs.rows);
  std::string key;
  for (int64_t row = 0; row < cs.rows; ++row) {
    key.clear();
    for (const CsColumn* source : optics.sources)
      key.append(source->bytes, row * source->row_bytes(), source->row_bytes());
    groups[row] = numbers.try_emplace(key, numbers.size()).first->second;
    if (groups[row] == first_rows.size()) first_rows.push_back(row);
  }
  const auto group = [&](int64_t row, StarRow& out) { out.Add(groups[row] + 1, 0); };
  optics.Add({"rlnOpticsGroup"}, group);
  optics.Add({"rlnOpticsGroupName"}, [&](int64_t row, StarRow& out) {
    out.Add(absl::StrCat("opticsGroup", groups[row] + 1));
  });
  rows.Add({"rlnOpticsGroup"}, group);
  StarWriter writer;
  writer.BeginLoop("optics", optics.labels);
  writer.AddRows(first_rows.size(),
                 [&](int64_t i, StarRow& out) { optics.WriteRow(first_rows[i], out); });
  writer.BeginLoop(block, rows.labels);
  writer.AddRows(cs.rows, [&](int64_t row, StarRow& out) { rows.WriteRow(row, out); });
  return StarFile::Parse(cs.name, std::move(writer).Finish());
}

// The column, unless it is missing or all zeros.
const CsColumn* IfUsed(const CsTable& cs, std::string_view field) {
  const CsColumn* column = cs.Find(field);
  return column != nullptr && column->bytes.find_first_not_of('\0') != std::string::npos ? column
                                                                                         : nullptr;
}

std::string ZernikeList(const std::vector<double>& terms) {
  return absl::StrFormat("[%s]", absl::StrJoin(terms, ",", [](std::string* text, double term) {
                           absl::StrAppendFormat(text, "%.9g", term);
                         }));
}

void AddAberrations(const CsTable& cs, Columns& optics) {
  const CsColumn* voltage = cs.Find("ctf/accel_kv");
  const CsColumn* shift = IfUsed(cs, "ctf/shift_A");
  const CsColumn* tilt = voltage != nullptr ? IfUsed(cs, "ctf/tilt_A") : nullptr;
  const CsColumn* trefoil = voltage != nullptr ? IfUsed(cs, "ctf/trefoil_A") : nullptr;
  const CsColumn* tetrafoil = voltage != nullptr ? IfUsed(cs, "ctf/tetra_A") : nullptr;
  const CsColumn* distortion = IfUsed(cs, "ctf/anisomag");
  for (const CsColumn* column : {shift, tilt, trefoil, tetrafoil, distortion}) {
    if (column != nullptr) optics.sources.push_back(column);
  }
  // cryoSPARC's tilt is Cs × the angle. As Zernike terms, it also survives a Cs of zero.
  if (shift != nullptr || tilt != nullptr || trefoil != nullptr) {
    optics.Add({"rlnOddZernike"}, [=](int64_t row, StarRow& out) {
      const auto scaled = [&](const CsColumn* column, double factor) {
        return column == nullptr
                   ? std::array<double, 2>{}
                   : std::array{factor * column->Number(row, 0), factor * column->Number(row, 1)};
      };
      Aberrations aberrations{.odd_zernike = std::vector<double>(6)};
      AddOddPhase(scaled(shift, -2 * kPi),
                  scaled(tilt, tilt != nullptr ? ComaPerTiltAngstrom(voltage->Number(row)) : 0),
                  aberrations);
      if (trefoil != nullptr) {
        const auto [cosine, sine] = scaled(trefoil, TrefoilPerAngstrom(voltage->Number(row)));
        aberrations.odd_zernike[5] = cosine;
        aberrations.odd_zernike[2] = sine;
      }
      out.Add(ZernikeList(aberrations.odd_zernike));
    });
  }
  if (tetrafoil != nullptr) {
    optics.Add({"rlnEvenZernike"}, [=](int64_t row, StarRow& out) {
      std::array<double, 4> t{};
      for (int i = 0; i < 4; ++i)
        t[i] = tetrafoil->Number(row, i) * TetrafoilPerAngstrom(voltage->Number(row), i);
      // The twofold terms of degree 4 are 4|k|⁴ − 3|k|², whose second part must be cancelled.
      out.Add(ZernikeList({0, 3 * t[1] / 4, 0, 3 * t[0] / 4, t[3], t[1] / 4, 0, t[0] / 4, t[2]}));
    });
  }
  if (distortion != nullptr) {
    optics.Add({"rlnMagMat00", "rlnMagMat01", "rlnMagMat10", "rlnMagMat11"},
               [=](int64_t row, StarRow& out) {
                 for (int i = 0; i < 4; ++i)
                   out.Add(distortion->Number(row, i) + (i % 3 == 0 ? 1 : 0));
               });
  }
}

// One set of poses: the refinement's, or one class's.
struct Alignment {
  const CsColumn *pose, *shift, *pixel, *posterior;
  int index = 0;  // Among the classes that share these columns.
};

std::vector<Alignment> FindAlignments(const CsTable& cs) {
  std::vector<Alignment> found;
  const auto add = [&](const std::string& prefix) {
    Alignment one = {cs.Find(prefix + "/pose"), cs.Find(prefix + "/shift"),
                     cs.Find(prefix + "/psize_A"), cs.Find(prefix + "/class_posterior")};
    if (one.pose == nullptr || one.shift == nullptr) return false;
    for (; one.index < one.pose->count() / 3; ++one.index) found.push_back(one);
    return true;
  };
  if (add("alignments3D") || add("alignments3D_multi")) return found;
  for (int k = 0; add(absl::StrCat("alignments_class_", k));) ++k;
  return found;
}

void AddPoses(const CsTable& cs, Columns& rows) {
  const std::vector<Alignment> alignments = FindAlignments(cs);
  const CsColumn* image_pixel = cs.Find("blob/psize_A");
  if (alignments.empty() || image_pixel == nullptr) return;
  rows.Add(
      {"rlnAngleRot", "rlnAngleTilt", "rlnAnglePsi", "rlnOriginXAngst", "rlnOriginYAngst"},
      [=](int64_t row, StarRow& out) {
        const auto [pose, shift, pixel, posterior, i] =
            std::ranges::max(alignments, {}, [&](const Alignment& one) {
              return one.posterior == nullptr ? 0 : one.posterior->Number(row, one.index);
            });
        const Pose angles = PoseOfRotationVector(
            {pose->Number(row, 3 * i), pose->Number(row, 3 * i + 1), pose->Number(row, 3 * i + 2)});
        for (const double angle : {angles.rot_degrees, angles.tilt_degrees, angles.psi_degrees})
          out.Add(angle);
        // Shifts are in the refinement's pixels, which may be binned.
        double unit = pixel == nullptr ? 0 : pixel->Number(row, pixel->count() > 1 ? i : 0);
        if (unit == 0) unit = image_pixel->Number(row);
        for (int axis = 0; axis < 2; ++axis) out.Add(unit * shift->Number(row, 2 * i + axis));
      });
  constexpr auto kSets = std::to_array<Plain>({{"alignments3D/split", "rlnRandomSubset", 1, 1, 0},
                                               {"alignments3D/class", "rlnClassNumber", 1, 1, 0}});
  rows.AddPlain(cs, std::span(kSets).subspan(IfUsed(cs, kSets[0].field) != nullptr ? 0 : 1));
}

// The fractions count along the rows and columns of the very file that the table names, so y keeps
// its direction. The shape is (rows, columns).
void AddLocations(const CsTable& cs, Columns& rows) {
  const CsColumn* x = cs.Find("location/center_x_frac");
  const CsColumn* y = cs.Find("location/center_y_frac");
  const CsColumn* shape = cs.Find("location/micrograph_shape");
  rows.AddPath(cs.Find("location/micrograph_path"), "rlnMicrographName");
  if (x == nullptr || y == nullptr || shape == nullptr) return;
  rows.Add({"rlnCoordinateX", "rlnCoordinateY"}, [=](int64_t row, StarRow& out) {
    out.Add(x->Number(row) * shape->Number(row, 1), 2);
    out.Add(y->Number(row) * shape->Number(row, 0), 2);
  });
}

}  // namespace

absl::Status LacksField(const std::string& name, const std::string& field) {
  return BadInput(name, "has no ", field,
                  "; if the job also wrote a passthrough file, such as "
                  "J12_passthrough_particles.cs, give it with --passthrough");
}

absl::StatusOr<StarFile> ParticlesToStar(const CsTable& cs, const SuppliedOptics& supplied) {
  if (cs.rows == 0) return BadInput(cs.name, "the particle table has no rows");
  const CsColumn* path = cs.Find("blob/path");
  const CsColumn* index = cs.Find("blob/idx");
  if (path == nullptr || index == nullptr)
    return LacksField(cs.name, "particle images (blob/path and blob/idx)");
  Columns optics;
  optics.AddPlain(cs, kMicroscope);
  optics.AddPlain(cs, kParticleOptics);
  for (const Substitute& substitute : kSubstitutes) {
    const std::optional<double> value = supplied.*substitute.value;
    if (optics.Has(substitute.label)) continue;
    if (!value)
      return LacksField(
          cs.name, substitute.member == &Numbers::pixel ? "blob/psize_A" : "CTF (the ctf/ fields)");
    optics.Add({substitute.label}, [=](int64_t, StarRow& out) { out.Add(*value); });
  }
  optics.Add({"rlnImageDimensionality"}, [](int64_t, StarRow& out) { out.Add("2"); });
  AddAberrations(cs, optics);

  Columns rows;
  rows.Add({"rlnImageName"}, [=](int64_t row, StarRow& out) {
    // RELION takes a file named .mrc for a map, unless told otherwise.
    const std::string name = PathIn(*path, row);
    out.Add(absl::StrFormat("%06.0f@%s%s", index->Number(row) + 1, name,
                            name.ends_with(".mrc") ? ":mrcs" : ""));
  });
  rows.AddPlain(cs, kCtf);
  if (const CsColumn* scale = IfUsed(cs, "ctf/scale")) {
    rows.Add({"rlnCtfScalefactor"},
             [=](int64_t row, StarRow& out) { out.Add(scale->Number(row)); });
  }
  AddPoses(cs, rows);
  AddLocations(cs, rows);
  return Assemble(cs, std::move(optics), "particles", std::move(rows));
}

std::vector<const CsColumn*> UnlabelledFields(const CsTable& cs) {
  std::vector<std::string_view> labelled = {
      "blob/path",          "blob/idx",           "ctf/scale",
      "ctf/shift_A",        "ctf/tilt_A",         "ctf/anisomag",
      "alignments3D/pose",  "alignments3D/shift", "alignments3D/psize_A",
      "alignments3D/split", "alignments3D/class", "location/micrograph_path",
      "ctf/trefoil_A",      "ctf/tetra_A"};
  for (const std::span<const Plain> list :
       {std::span<const Plain>(kMicroscope), {kCtf}, {kParticleOptics}}) {
    for (const Plain& plain : list) labelled.emplace_back(plain.field);
  }
  std::vector<const CsColumn*> others;
  for (const CsColumn& column : cs.columns) {
    if (std::ranges::count(labelled, column.name) == 0) others.push_back(&column);
  }
  return others;
}

std::string StarLabelOf(const CsColumn& column) {
  std::string label = kCsPrefix + column.name;
  std::ranges::replace_if(label, [](char c) { return c <= ' ' || c == '#'; }, '_');
  return label;
}

absl::StatusOr<StarFile> MicrographsToStar(const CsTable& cs) {
  Columns optics;
  optics.AddPlain(cs, kMicroscope);
  optics.AddPlain(cs, kMicrographOptics);
  Columns rows;
  rows.AddPath(cs.Find("micrograph_blob/path"), "rlnMicrographName");
  AddLocations(cs, rows);
  rows.AddPath(cs.Find("movie_blob/path"), "rlnMicrographMovieName");
  if (rows.labels.empty()) {
    return LacksField(cs.name, "micrograph_blob/path, movie_blob/path or location/micrograph_path");
  }
  const CsColumn* corrected = IfUsed(cs, "movie_blob/is_gain_corrected");
  if (corrected == nullptr) rows.AddPath(IfUsed(cs, "gain_ref_blob/path"), "rlnMicrographGainName");
  rows.AddPlain(cs, kCtf);
  for (const CsColumn* column : UnlabelledFields(cs)) {
    rows.Add({StarLabelOf(*column)},
             [column](int64_t row, StarRow& out) { out.Add(column->Text(row)); });
  }
  return Assemble(cs, std::move(optics), rows.Has("rlnMicrographName") ? "micrographs" : "movies",
                  rows);
}

}  // namespace thaw::io
