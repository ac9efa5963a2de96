#include "worker/io/particle_table.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "proto/status_macros.h"
#include "worker/io/file_kind.h"
#include "worker/io/gzip.h"
#include "worker/io/mrc.h"
#include "worker/io/text.h"

namespace thaw::io {
namespace {

// The numbers that describe a particle. Each may stand in its row or in its optics group's.
struct Numbers {
  double defocus_u = 0, defocus_v = 0, defocus_angle = 0;
  double voltage = 0, spherical_aberration = 0, amplitude_contrast = 0;
  double phase_shift = 0, b_factor = 0, scale = 1;
  double rot = kUnset, tilt = kUnset, psi = kUnset;
  double origin_x = 0, origin_y = 0, origin_x_pixels = 0, origin_y_pixels = 0;
  double pixel = 0, detector_pixel = 0, magnification = 0, box = 0, dimensions = 2;
  double phase_flipped = 0, premultiplied = 0, corrected = 0;
  double beam_tilt_x = 0, beam_tilt_y = 0, mag00 = 1, mag01 = 0, mag10 = 0, mag11 = 1;
  double subset = 0;

  static constexpr double kUnset = -999;  // RELION's mark for an angle that is not known yet.
};

struct Field {
  const char* label;
  double Numbers::* member;
  double lowest = -1e6;
  double highest = 1e6;
};

constexpr std::array kFields = {
    Field{"rlnDefocusU", &Numbers::defocus_u},
    Field{"rlnDefocusV", &Numbers::defocus_v},
    Field{"rlnDefocusAngle", &Numbers::defocus_angle},
    Field{"rlnVoltage", &Numbers::voltage, 10, 3000},
    Field{"rlnSphericalAberration", &Numbers::spherical_aberration, -20, 20},
    Field{"rlnAmplitudeContrast", &Numbers::amplitude_contrast, 0, 1},
    Field{"rlnPhaseShift", &Numbers::phase_shift},
    Field{"rlnCtfBfactor", &Numbers::b_factor},
    Field{"rlnCtfScalefactor", &Numbers::scale},
    Field{"rlnAngleRot", &Numbers::rot},
    Field{"rlnAngleTilt", &Numbers::tilt},
    Field{"rlnAnglePsi", &Numbers::psi},
    Field{"rlnOriginXAngst", &Numbers::origin_x},
    Field{"rlnOriginYAngst", &Numbers::origin_y},
    Field{"rlnOriginX", &Numbers::origin_x_pixels},
    Field{"rlnOriginY", &Numbers::origin_y_pixels},
    Field{"rlnImagePixelSize", &Numbers::pixel, 0.1, 100},
    Field{"rlnDetectorPixelSize", &Numbers::detector_pixel},
    Field{"rlnMagnification", &Numbers::magnification, 0, 1e8},
    Field{"rlnImageSize", &Numbers::box, 0},
    Field{"rlnImageDimensionality", &Numbers::dimensions},
    Field{"rlnCtfDataArePhaseFlipped", &Numbers::phase_flipped},
    Field{"rlnCtfDataAreCtfPremultiplied", &Numbers::premultiplied},
    Field{"rlnCtfDataAreCtfCorrected", &Numbers::corrected},
    Field{"rlnBeamTiltX", &Numbers::beam_tilt_x},
    Field{"rlnBeamTiltY", &Numbers::beam_tilt_y},
    Field{"rlnMagMat00", &Numbers::mag00},
    Field{"rlnMagMat01", &Numbers::mag01},
    Field{"rlnMagMat10", &Numbers::mag10},
    Field{"rlnMagMat11", &Numbers::mag11},
    Field{"rlnRandomSubset", &Numbers::subset},
};

// What the user can supply in place of a column.
struct Substitute {
  const char* label;
  const char* flag;
  double Numbers::* member;
  std::optional<double> SuppliedOptics::* value;
};

constexpr std::array kSubstitutes = {
    Substitute{"rlnImagePixelSize", "--pixel-size", &Numbers::pixel,
               &SuppliedOptics::pixel_angstrom},
    Substitute{"rlnVoltage", "--voltage", &Numbers::voltage, &SuppliedOptics::voltage_kv},
    Substitute{"rlnSphericalAberration", "--spherical-aberration", &Numbers::spherical_aberration,
               &SuppliedOptics::spherical_aberration_mm},
    Substitute{"rlnAmplitudeContrast", "--amplitude-contrast", &Numbers::amplitude_contrast,
               &SuppliedOptics::amplitude_contrast},
};

// Values that differ by less are the same one, rounded differently.
bool Agree(double a, double b) { return std::abs(a - b) <= 1e-3 * std::abs(a); }

// Walks one table's rows, reading the fields that it has.
class Cursor {
 public:
  Cursor(const StarFile& star, const StarTable& table) : star_(star), table_(table) {
    for (const Field& field : kFields) {
      if (const auto column = table.Column(field.label)) fields_.emplace_back(&field, *column);
    }
  }

  void MoveTo(int64_t row) {
    row_ = row;
    SplitStarRow(table_.rows[row], values_);
  }
  std::string_view operator[](int column) const { return values_[column]; }

  template <typename... Parts>
  absl::Status Fault(const Parts&... cause) const {
    return BadInput(star_.Locate(table_, row_), cause...);
  }

  absl::StatusOr<double> Number(int column) const {
    if (const auto number = ParseNumber(values_[column])) return *number;
    return Fault(table_.labels[column], " is ", Quoted(values_[column]), ", not a number");
  }

  absl::Status Read(Numbers& numbers) const {
    for (const auto& [field, column] : fields_) {
      THAW_ASSIGN_OR_RETURN(const double value, Number(column));
      if (value < field->lowest || value > field->highest) {
        return Fault(field->label, " is ", value, ", outside ", field->lowest, " to ",
                     field->highest);
      }
      numbers.*field->member = value;
    }
    return absl::OkStatus();
  }

  absl::Status ReadList(const char* label, std::vector<double>& list) const {
    constexpr size_t kLongest = 100;
    const auto column = table_.Column(label);
    if (!column) return absl::OkStatus();
    for (const auto word : absl::StrSplit(std::string(values_[*column]), absl::ByAnyChar("[], "),
                                          absl::SkipEmpty())) {
      const auto number = ParseNumber({word.data(), word.size()});
      if (!number || list.size() == kLongest)
        return Fault(label, " is not a short list of numbers");
      list.push_back(*number);
    }
    return absl::OkStatus();
  }

 private:
  const StarFile& star_;
  const StarTable& table_;
  std::vector<std::pair<const Field*, int>> fields_;
  int64_t row_ = 0;
  std::vector<std::string_view> values_;
};

// Warp writes one row per tilt image, and marks a particle's rows only by a shared group name, with
// the dose and tilt weights changing from each to the next.
bool LooksLikeWarpTilts(const ParticleTable& table) {
  const auto group = table.particles().Column("rlnGroupName");
  if (!group) return false;
  Cursor cursor(table.star, table.particles());
  const int64_t count = std::min<int64_t>(table.rows.size(), 1000);
  int64_t changes = 0;
  cursor.MoveTo(0);
  for (int64_t row = 1; row < count; ++row) {
    const std::string_view previous = cursor[*group];
    cursor.MoveTo(row);
    const Ctf& before = table.rows[row - 1].ctf;
    const Ctf& ctf = table.rows[row].ctf;
    changes += cursor[*group] == previous && ctf.b_factor_angstrom2 != before.b_factor_angstrom2 &&
               ctf.scale != before.scale;
  }
  return changes > count / 4;
}

class TableReader {
 public:
  TableReader(StarFile star, const SuppliedOptics& supplied)
      : table_{.star = std::move(star)}, supplied_(supplied) {}

  absl::StatusOr<ParticleTable> Read() && {
    THAW_RETURN_IF_ERROR(FindTables());
    THAW_RETURN_IF_ERROR(CheckColumns());
    THAW_RETURN_IF_ERROR(ReadGroups());
    THAW_RETURN_IF_ERROR(ReadRows());
    if (LooksLikeWarpTilts(table_)) return TiltSeries("rows of one rlnGroupName are dose-weighted");
    const auto in_focus = [](const ParticleRow& row) {
      return std::abs(row.ctf.defocus_u_angstrom) < 20;
    };
    if (table_.has_defocus && std::ranges::all_of(table_.rows, in_focus)) {
      return BadInput(name(), "rlnDefocusU is under 20 in every row, but its unit is the angstrom");
    }
    return std::move(table_);
  }

 private:
  struct Group {
    Numbers numbers;
    Aberrations aberrations;
    int index = -1;
  };

  const std::string& name() const { return table_.star.name(); }

  bool Has(const char* label) const {
    return table_.particles().Column(label) || (optics_ != nullptr && optics_->Column(label));
  }

  absl::Status TiltSeries(const std::string& evidence) const {
    return BadInput(name(), "describes tilt series or subtomograms (", evidence,
                    "); thaw reads single-particle images only");
  }

  absl::Status FindTables() {
    const StarTable* particles = nullptr;
    for (const StarTable& table : table_.star.tables()) {
      for (const char* label : {"rlnTomoName", "rlnTomoParticleName", "rlnCtfImage"}) {
        if (table.Column(label)) return TiltSeries(absl::StrCat("it has ", label));
      }
      if (table.Column("cisTEMPositionInStack")) {
        return BadInput(name(), "is in cisTEM's STAR dialect; export it for RELION");
      }
      if (table.Column("rlnOutputRootName")) {
        return BadInput(name(), "is a RELION optimiser file; give the _data.star file beside it");
      }
      if (table.Column("rlnImageName")) {
        if (particles != nullptr) return BadInput(name(), "has two particle tables; merge them");
        particles = &table;
      } else if (table.Column("rlnOpticsGroup") &&
                 (optics_ == nullptr || table.block == "optics")) {
        optics_ = &table;
      }
    }
    if (particles == nullptr) {
      return BadInput(name(), "has no particle table: the column rlnImageName is missing");
    }
    if (particles->rows.empty()) return BadInput(name(), "the particle table has no rows");
    table_.table_index = particles - table_.star.tables().data();
    table_.has_optics_table = optics_ != nullptr;
    return absl::OkStatus();
  }

  absl::Status CheckColumns() {
    for (const auto& [a, b] : {std::pair("rlnDefocusU", "rlnDefocusV"),
                               {"rlnOriginXAngst", "rlnOriginYAngst"},
                               {"rlnOriginX", "rlnOriginY"}}) {
      if (Has(a) != Has(b)) {
        return BadInput(name(), "the column ", Has(a) ? b : a, " is missing beside ",
                        Has(a) ? a : b);
      }
    }
    table_.has_defocus = Has("rlnDefocusU");
    has_defocus_angle_ = Has("rlnDefocusAngle");
    origins_in_angstrom_ = Has("rlnOriginXAngst");

    std::vector<std::string> labels;
    std::vector<std::string> flags;
    for (const Substitute& substitute : kSubstitutes) {
      const bool derived = substitute.member == &Numbers::pixel && Has("rlnDetectorPixelSize") &&
                           Has("rlnMagnification");
      if (Has(substitute.label) || supplied_.*substitute.value || derived) continue;
      labels.emplace_back(substitute.label);
      flags.emplace_back(substitute.flag);
    }
    if (labels.empty()) return absl::OkStatus();
    return BadInput(name(), absl::StrJoin(labels, ", "), labels.size() > 1 ? " are" : " is",
                    " missing; give ", absl::StrJoin(flags, ", "));
  }

  absl::Status ReadGroups() {
    Group defaults;
    for (const Substitute& substitute : kSubstitutes) {
      defaults.numbers.*substitute.member = (supplied_.*substitute.value).value_or(0);
    }
    if (optics_ == nullptr) {
      groups_[0] = defaults;
      return absl::OkStatus();
    }
    Cursor cursor(table_.star, *optics_);
    for (size_t row = 0; row < optics_->rows.size(); ++row) {
      cursor.MoveTo(row);
      THAW_ASSIGN_OR_RETURN(const double number, cursor.Number(*optics_->Column("rlnOpticsGroup")));
      const auto [entry, added] = groups_.emplace(number, defaults);
      if (!added) return cursor.Fault("optics group ", number, " is defined twice");
      Group& group = entry->second;
      THAW_RETURN_IF_ERROR(cursor.Read(group.numbers));
      THAW_RETURN_IF_ERROR(cursor.ReadList("rlnOddZernike", group.aberrations.odd_zernike));
      THAW_RETURN_IF_ERROR(cursor.ReadList("rlnEvenZernike", group.aberrations.even_zernike));
    }
    return absl::OkStatus();
  }

  absl::Status ReadRows() {
    const StarTable& particles = table_.particles();
    const int image_column = *particles.Column("rlnImageName");
    const auto group_column =
        optics_ != nullptr ? particles.Column("rlnOpticsGroup") : std::nullopt;
    if (!group_column && groups_.size() != 1) {
      return BadInput(name(), "the particles' column rlnOpticsGroup is missing");
    }
    table_.rows.resize(particles.rows.size());
    Cursor cursor(table_.star, particles);
    for (int64_t row = 0; row < std::ssize(particles.rows); ++row) {
      cursor.MoveTo(row);
      auto entry = groups_.begin();
      if (group_column) {
        THAW_ASSIGN_OR_RETURN(const double number, cursor.Number(*group_column));
        entry = groups_.find(number);
        if (entry == groups_.end()) {
          return cursor.Fault("optics group ", number, " is not in the optics table");
        }
      }
      Group& group = entry->second;
      Numbers numbers = group.numbers;
      THAW_RETURN_IF_ERROR(cursor.Read(numbers));
      THAW_RETURN_IF_ERROR(CheckImaging(cursor, numbers));
      THAW_RETURN_IF_ERROR(ReadImageName(cursor, cursor[image_column], table_.rows[row]));
      Store(numbers, row);
      if (group.index < 0) {
        group.index = table_.groups.size();
        group.aberrations.beam_tilt_mrad = {numbers.beam_tilt_x, numbers.beam_tilt_y};
        group.aberrations.magnification = {numbers.mag00, numbers.mag01, numbers.mag10,
                                           numbers.mag11};
        table_.groups.push_back(
            {row, table_.pixel_angstrom, table_.box_pixels, CtfFilter::kNone, group.aberrations});
      }
      table_.rows[row].group = group.index;
      table_.rows[row].half = numbers.subset - 1;
    }
    const auto in = [&](int half) {
      return std::ranges::count(table_.rows, half, &ParticleRow::half);
    };
    table_.has_half_sets = in(0) > 0 && in(1) > 0 && in(0) + in(1) == table_.rows.size();
    for (ParticleRow& row : table_.rows) {
      if (!table_.has_half_sets) row.half = (row.stack + row.section) % 2;
    }
    return absl::OkStatus();
  }

  absl::Status CheckImaging(const Cursor& cursor, const Numbers& numbers) {
    if (numbers.dimensions != 2) return TiltSeries("rlnImageDimensionality is not 2");
    if (numbers.phase_flipped != 0 || numbers.premultiplied != 0 || numbers.corrected != 0) {
      return cursor.Fault("the image is ",
                          numbers.phase_flipped != 0   ? "phase-flipped"
                          : numbers.premultiplied != 0 ? "premultiplied by its CTF"
                                                       : "CTF-corrected",
                          "; extract the particles again without that");
    }
    if (!has_defocus_angle_ && numbers.defocus_u != numbers.defocus_v) {
      return cursor.Fault("the defocus is astigmatic, but the column rlnDefocusAngle is missing");
    }
    for (const Substitute& substitute : kSubstitutes) {
      const std::optional<double>& supplied = supplied_.*substitute.value;
      if (supplied && !Agree(*supplied, numbers.*substitute.member)) {
        return cursor.Fault(substitute.label, " is ", numbers.*substitute.member, ", but ",
                            substitute.flag, " says ", *supplied,
                            "; correct one, or drop the option");
      }
    }
    const double pixel =
        numbers.pixel > 0 ? numbers.pixel : 1e4 * numbers.detector_pixel / numbers.magnification;
    if (!(pixel >= 0.1 && pixel <= 100)) {
      return cursor.Fault("rlnDetectorPixelSize and rlnMagnification give pixels of ", pixel,
                          " A; give --pixel-size");
    }
    if (table_.pixel_angstrom == 0) {
      table_.pixel_angstrom = pixel;
      table_.box_pixels = numbers.box;
    }
    if (!Agree(pixel, table_.pixel_angstrom)) {
      return cursor.Fault("the pixel size is ", pixel, " A, but ", table_.pixel_angstrom,
                          " A in row 1; mixed pixel sizes are not supported");
    }
    if (static_cast<int>(numbers.box) != table_.box_pixels) {
      return cursor.Fault("the box is ", numbers.box, " pixels, but ", table_.box_pixels,
                          " in row 1; mixed boxes are not supported");
    }
    return absl::OkStatus();
  }

  // "n@path", or just the path of a single image.
  absl::Status ReadImageName(const Cursor& cursor, std::string_view image, ParticleRow& row) {
    std::string_view path = image;
    if (const size_t at = image.find('@'); at != std::string_view::npos) {
      const double number = ParseNumber(image.substr(0, at)).value_or(0);
      if (number < 1 || number > 2e9 || number != std::floor(number)) {
        return cursor.Fault("rlnImageName is ", Quoted(image),
                            ", but the number before the @ must count images from 1");
      }
      row.section = number - 1;
      path.remove_prefix(at + 1);
    }
    // RELION lets a path end in the format to read it as.
    if (path.ends_with(":mrcs") || path.ends_with(":mrc")) path = path.substr(0, path.rfind(':'));
    if (path.empty()) return cursor.Fault("rlnImageName names no file");
    const auto [entry, added] = stack_numbers_.try_emplace(path, table_.stacks.size());
    if (added) table_.stacks.emplace_back(path);
    row.stack = entry->second;
    return absl::OkStatus();
  }

  void Store(const Numbers& n, int64_t row) {
    table_.rows[row].ctf = {
        n.defocus_u,          n.defocus_v,   n.defocus_angle, n.voltage, n.spherical_aberration,
        n.amplitude_contrast, n.phase_shift, n.b_factor,      n.scale};
    Pose& pose = table_.rows[row].pose;
    if (n.rot != Numbers::kUnset && n.tilt != Numbers::kUnset && n.psi != Numbers::kUnset) {
      pose = {n.rot, n.tilt, n.psi};
    } else if (!table_.first_row_without_angles) {
      table_.first_row_without_angles = row;
    }
    const double pixel = table_.pixel_angstrom;
    pose.origin_x_angstrom = origins_in_angstrom_ ? n.origin_x : n.origin_x_pixels * pixel;
    pose.origin_y_angstrom = origins_in_angstrom_ ? n.origin_y : n.origin_y_pixels * pixel;
  }

  ParticleTable table_;
  SuppliedOptics supplied_;
  const StarTable* optics_ = nullptr;
  bool has_defocus_angle_ = false;
  bool origins_in_angstrom_ = false;
  std::map<double, Group> groups_;
  std::unordered_map<std::string_view, int> stack_numbers_;
};

// The STAR file that lists a stack's images, with the optics that the user supplied.
absl::StatusOr<FileHandle> ListStack(const File& stack, SuppliedOptics supplied) {
  THAW_ASSIGN_OR_RETURN(const MrcHeader header, ReadMrcHeader(stack));
  // Programs that do not know the pixel size write 0, 1 or nonsense.
  const double stated = header.voxel_angstrom[0];
  if (!supplied.pixel_angstrom && stated >= 0.1 && stated <= 100 && !Agree(stated, 1)) {
    supplied.pixel_angstrom = stated;
  }
  std::vector<std::string> labels = {"rlnOpticsGroup", "rlnOpticsGroupName", "rlnImageSize",
                                     "rlnImageDimensionality"};
  std::vector<std::string> values = {"1", "opticsGroup1", absl::StrCat(header.columns), "2"};
  std::vector<std::string> missing;
  for (const Substitute& substitute : kSubstitutes) {
    labels.emplace_back(substitute.label);
    values.push_back(absl::StrCat((supplied.*substitute.value).value_or(0)));
    if (!(supplied.*substitute.value)) missing.emplace_back(substitute.flag);
  }
  if (!missing.empty()) {
    return BadInput(stack.name(), "is a stack without a table; give its STAR file instead, or ",
                    absl::StrJoin(missing, ", "), " and --integrate-defocus");
  }
  StarWriter writer;
  writer.BeginLoop("optics", labels);
  writer.AddRow(std::vector<std::string_view>(values.begin(), values.end()));
  writer.BeginLoop("particles", {"rlnImageName", "rlnOpticsGroup"});
  for (int i = 1; i <= header.sections; ++i) {
    const std::string image = absl::StrCat(absl::Dec(i, absl::kZeroPad6), "@", stack.name());
    writer.AddRow(std::array<std::string_view, 2>{image, "1"});
  }
  return FileFromString(stack.name(), std::move(writer).Finish());
}

}  // namespace

absl::StatusOr<ParticleTable> ReadParticleTable(const FileHandle& file,
                                                const SuppliedOptics& supplied) {
  THAW_ASSIGN_OR_RETURN(FileHandle text, Unzipped(file));
  THAW_ASSIGN_OR_RETURN(const bool is_stack, IsBinary(*text));
  if (is_stack) {
    THAW_ASSIGN_OR_RETURN(text, ListStack(*file, supplied));
  }
  THAW_ASSIGN_OR_RETURN(StarFile star, StarFile::Read(text));
  THAW_ASSIGN_OR_RETURN(ParticleTable table, TableReader(std::move(star), supplied).Read());
  table.is_bare_stack = is_stack;
  return table;
}

}  // namespace thaw::io
