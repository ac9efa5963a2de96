#include "worker/io/particle_table.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "proto/status_macros.h"
#include "worker/io/text.h"

namespace thaw::io {
namespace {

constexpr int64_t kRowsPerChunk = 1 << 15;

constexpr std::array kParticleFields = {
    Field{"rlnAngleRot", &Numbers::rot},
    Field{"rlnAngleTilt", &Numbers::tilt},
    Field{"rlnAnglePsi", &Numbers::psi},
    Field{"rlnOriginXAngst", &Numbers::origin_x},
    Field{"rlnOriginYAngst", &Numbers::origin_y},
    Field{"rlnOriginX", &Numbers::origin_x_pixels},
    Field{"rlnOriginY", &Numbers::origin_y_pixels},
    Field{"rlnImagePixelSize", &Numbers::pixel, 0.1, 100},
    Field{"rlnImageSize", &Numbers::box, 0},
    Field{"rlnImageDimensionality", &Numbers::dimensions},
    Field{"rlnCtfDataArePhaseFlipped", &Numbers::phase_flipped},
    Field{"rlnCtfDataAreCtfPremultiplied", &Numbers::premultiplied},
    Field{"rlnCtfDataAreCtfCorrected", &Numbers::corrected},
    Field{"rlnBeamTiltX", &Numbers::beam_tilt_x},
    Field{"rlnBeamTiltY", &Numbers::beam_tilt_y},
    Field{"rlnMagMat00", &Numbers::mag00, 0.5, 2},
    Field{"rlnMagMat01", &Numbers::mag01, -0.4, 0.4},
    Field{"rlnMagMat10", &Numbers::mag10, -0.4, 0.4},
    Field{"rlnMagMat11", &Numbers::mag11, 0.5, 2},
    Field{"rlnRandomSubset", &Numbers::subset},
    Field{"thawFrames", &Numbers::frames, 1},
    Field{"thawFrameDose", &Numbers::frame_dose, 0},
    Field{"thawSecondFrames", &Numbers::second_frames, 0},
    Field{"thawSecondFrameDose", &Numbers::second_frame_dose, 0},
    Field{"thawSecondDefocusU", &Numbers::second_defocus_u, 0},
    Field{"thawSecondDefocusV", &Numbers::second_defocus_v, 0},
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

absl::StatusOr<int> FindParticles(const StarFile& star) {
  THAW_RETURN_IF_ERROR(RefuseTiltSeries(star));
  const std::string& name = star.name();
  const StarTable* particles = nullptr;
  for (const StarTable& table : star.tables()) {
    if (table.Column("cisTEMPositionInStack")) {
      return BadInput(name, "is in cisTEM's STAR dialect; export it for RELION");
    }
    if (table.Column("rlnOutputRootName")) {
      return BadInput(name, "is a RELION optimiser file; give the _data.star file beside it");
    }
    if (!table.Column("rlnImageName")) continue;
    if (particles != nullptr) return BadInput(name, "has two particle tables; merge them");
    particles = &table;
  }
  if (particles == nullptr) {
    return BadInput(name, "has no particle table: the column rlnImageName is missing");
  }
  if (particles->rows.empty()) return BadInput(name, "the particle table has no rows");
  return particles - star.tables().data();
}

// Gives values numbers in order of first use. Neighbouring rows mostly have the same value.
template <typename Key, typename Map = std::map<Key, int>>
class Numbering {
 public:
  int operator()(const Key& key) {
    if (!keys_.empty() && keys_[last_] == key) return last_;
    last_ = numbers_.try_emplace(key, keys_.size()).first->second;
    if (last_ == keys_.size()) keys_.push_back(key);
    return last_;
  }
  const std::vector<Key>& keys() const { return keys_; }

 private:
  Map numbers_;
  std::vector<Key> keys_;
  int last_ = 0;
};

// All that rows must share to be in one group. Older tables have these in each particle's row.
struct Imaging {
  const OpticsTable::Group* source;
  double pixel_angstrom;
  int box_pixels;
  CtfFilter filter;
  std::array<double, 2> coma_angstrom3;
  std::array<double, 4> magnification;

  auto operator<=>(const Imaging&) const = default;
};

// What some rows gave, with stacks and groups numbered among themselves.
struct Chunk {
  absl::Status status;
  Numbering<std::string_view, std::unordered_map<std::string_view, int>> stacks;
  Numbering<Imaging> groups;
  std::optional<int64_t> first_row_without_angles;
};

class RowReader {
 public:
  RowReader(ParticleTable& table, const OpticsTable& optics, const SuppliedOptics& supplied)
      : table_(table), optics_(optics), supplied_(supplied) {}

  // Thread-safe for different rows.
  absl::Status Read(int64_t begin, int64_t end, Chunk& chunk) const {
    Cursor cursor(table_.star, table_.particles(), kParticleFields);
    Numbers n;
    for (int64_t number = begin; number < end; ++number) {
      cursor.MoveTo(number);
      THAW_ASSIGN_OR_RETURN(const OpticsTable::Group* source, optics_.ReadRow(cursor, n));
      THAW_ASSIGN_OR_RETURN(const Imaging imaging, ImagingOf(cursor, source, n));
      ParticleRow& row = table_.rows[number];
      THAW_ASSIGN_OR_RETURN(const std::string_view path, ReadImageName(cursor, row));
      row.stack = chunk.stacks(path);
      row.group = chunk.groups(imaging);
      row.half = n.subset - 1;
      row.ctf = n.ToCtf();
      if (n.rot != Numbers::kUnset && n.tilt != Numbers::kUnset && n.psi != Numbers::kUnset) {
        row.pose = {n.rot, n.tilt, n.psi};
      } else if (!chunk.first_row_without_angles) {
        chunk.first_row_without_angles = number;
      }
      const double pixel = imaging.pixel_angstrom;
      row.pose.origin_x_angstrom = origins_in_angstrom_ ? n.origin_x : n.origin_x_pixels * pixel;
      row.pose.origin_y_angstrom = origins_in_angstrom_ ? n.origin_y : n.origin_y_pixels * pixel;
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<Imaging> ImagingOf(const Cursor& cursor, const OpticsTable::Group* source,
                                    const Numbers& n) const {
    if (n.dimensions != 2) return TiltSeries(table_.star.name(), "rlnImageDimensionality is not 2");
    if (n.corrected != 0) {
      return cursor.Fault("the image is CTF-corrected; extract the particles again without that");
    }
    THAW_RETURN_IF_ERROR(cursor.CheckAgainst(supplied_, n));
    const double pixel = n.pixel > 0 ? n.pixel : 1e4 * n.detector_pixel / n.magnification;
    if (!(pixel >= 0.1 && pixel <= 100)) {
      return cursor.Fault("rlnDetectorPixelSize and rlnMagnification give pixels of ", pixel,
                          " A; give --pixel-size");
    }
    const CtfFilter filter = n.premultiplied != 0   ? CtfFilter::kPremultiplied
                             : n.phase_flipped != 0 ? CtfFilter::kPhaseFlipped
                                                    : supplied_.filter;
    if (supplied_.filter != CtfFilter::kNone && filter != supplied_.filter) {
      return cursor.Fault("the table names another filter than --ctf-filter");
    }
    const bool tilted = n.beam_tilt_x != 0 || n.beam_tilt_y != 0;
    const double coma =
        tilted ? ComaPerTiltAngstrom(n.voltage) * n.spherical_aberration * 1e7 * 1e-3 : 0;
    return Imaging{source,
                   pixel,
                   static_cast<int>(n.box),
                   filter,
                   {coma * n.beam_tilt_x, coma * n.beam_tilt_y},
                   {n.mag00, n.mag01, n.mag10, n.mag11}};
  }

  // "n@path", or just the path of a single image. Returns the path.
  absl::StatusOr<std::string_view> ReadImageName(const Cursor& cursor, ParticleRow& row) const {
    const std::string_view image = cursor[image_column_];
    std::string_view path = image;
    if (const size_t at = image.find('@'); at != std::string_view::npos) {
      const double number = ParseNumber(image.substr(0, at)).value_or(0);
      if (number < 1 || number > 2e9 || number != static_cast<int>(number)) {
        return cursor.Fault("rlnImageName is ", Quoted(image),
                            ", but the number before the @ must count images from 1");
      }
      row.section = number - 1;
      path.remove_prefix(at + 1);
    }
    // RELION lets a path end in the format to read it as.
    if (path.ends_with(":mrcs") || path.ends_with(":mrc")) path = path.substr(0, path.rfind(':'));
    if (path.empty()) return cursor.Fault("rlnImageName names no file");
    return path;
  }

  ParticleTable& table_;
  const OpticsTable& optics_;
  const SuppliedOptics& supplied_;
  const int image_column_ = *table_.particles().Column("rlnImageName");
  const bool origins_in_angstrom_ = optics_.Has("rlnOriginXAngst");
};

absl::Status AddGroup(const Imaging& imaging, int64_t row, ParticleTable& table) {
  Aberrations aberrations = imaging.source->aberrations;
  aberrations.magnification = imaging.magnification;
  AddOddPhase({}, imaging.coma_angstrom3, aberrations);
  if (!IsModelled(aberrations)) {
    return BadInput(
        table.Locate(row),
        "its optics have odd Zernike terms beyond degree 7, or even ones beyond degree 4");
  }
  table.groups.push_back(
      {row, imaging.pixel_angstrom, imaging.box_pixels, imaging.filter, std::move(aberrations)});
  if (imaging.pixel_angstrom > table.pixel_angstrom &&
      !Agree(table.pixel_angstrom, imaging.pixel_angstrom)) {
    table.pixel_angstrom = imaging.pixel_angstrom;
    table.box_pixels = imaging.box_pixels;
  }
  return absl::OkStatus();
}

absl::Status ReadRows(const OpticsTable& optics, const SuppliedOptics& supplied,
                      ParticleTable& table) {
  const int64_t count = table.particles().rows.size();
  table.rows.resize(count);
  const RowReader reader(table, optics, supplied);
  std::vector<Chunk> chunks((count + kRowsPerChunk - 1) / kRowsPerChunk);
  const auto end_of = [&](int64_t chunk) { return std::min(count, (chunk + 1) * kRowsPerChunk); };
#pragma omp parallel for schedule(dynamic) if (chunks.size() > 1)
  for (size_t i = 0; i < chunks.size(); ++i)
    chunks[i].status = reader.Read(i * kRowsPerChunk, end_of(i), chunks[i]);

  Chunk whole;
  for (size_t i = 0; i < chunks.size(); ++i) {
    const Chunk& chunk = chunks[i];
    THAW_RETURN_IF_ERROR(chunk.status);
    if (!table.first_row_without_angles)
      table.first_row_without_angles = chunk.first_row_without_angles;
    std::vector<int> stacks(chunk.stacks.keys().size());
    std::vector<int> groups(chunk.groups.keys().size());
    std::ranges::transform(chunk.stacks.keys(), stacks.begin(), std::ref(whole.stacks));
    std::ranges::transform(chunk.groups.keys(), groups.begin(), std::ref(whole.groups));
    for (int64_t number = i * kRowsPerChunk; number < end_of(i); ++number) {
      ParticleRow& row = table.rows[number];
      row.stack = stacks[row.stack];
      row.group = groups[row.group];
      if (row.group == table.groups.size())
        THAW_RETURN_IF_ERROR(AddGroup(whole.groups.keys()[row.group], number, table));
    }
  }
  table.stacks.assign(whole.stacks.keys().begin(), whole.stacks.keys().end());
  return absl::OkStatus();
}

// Neighbouring places in a stack go to different halves, and a hash says which.
int HalfOfPlace(int stack, int place) {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  uint64_t hash = (static_cast<uint64_t>(stack) << 32 | place / 2) * kGoldenRatio;
  hash = (hash ^ hash >> 29) * kGoldenRatio;
  return (hash >> 63 ^ place) & 1;
}

void AssignHalves(ParticleTable& table) {
  std::array<size_t, 3> counts{};
  for (const ParticleRow& row : table.rows) ++counts[row.half == 0 || row.half == 1 ? row.half : 2];
  table.has_half_sets = counts[0] > 0 && counts[1] > 0 && counts[2] == 0;
  if (table.has_half_sets) return;
  for (ParticleRow& row : table.rows) row.half = HalfOfPlace(row.stack, row.section);
}

}  // namespace

absl::Status KeepHalf(int half, ParticleTable& table) {
  if (std::ranges::count(table.rows, half, &ParticleRow::half) == 0)
    return BadInput(table.star.name(), "half set ", half + 1, " has no particles");
  table.has_half_sets = false;
  table.left_out.resize(table.rows.size());
  for (size_t number = 0; number < table.rows.size(); ++number) {
    ParticleRow& row = table.rows[number];
    table.left_out[number] = row.half != half;
    row.half = HalfOfPlace(row.stack, row.section / 2);
  }
  return absl::OkStatus();
}

absl::StatusOr<ParticleTable> ParticlesOf(StarFile star, const SuppliedOptics& supplied) {
  ParticleTable table{.star = std::move(star)};
  const std::string& name = table.star.name();
  THAW_ASSIGN_OR_RETURN(table.table_index, FindParticles(table.star));
  THAW_ASSIGN_OR_RETURN(const OpticsTable optics, OpticsTable::Read(table.star, table.particles(),
                                                                    kParticleFields, supplied));
  THAW_RETURN_IF_ERROR(optics.CheckPair("rlnOriginXAngst", "rlnOriginYAngst"));
  THAW_RETURN_IF_ERROR(optics.CheckPair("rlnOriginX", "rlnOriginY"));
  const bool derives_pixel = optics.Has("rlnDetectorPixelSize") && optics.Has("rlnMagnification");
  THAW_RETURN_IF_ERROR(optics.CheckComplete(supplied, /*needs_pixel=*/!derives_pixel));
  table.has_optics_table = optics.exists();
  table.optics_index =
      optics.exists() ? optics.table() - table.star.tables().data() : table.table_index;
  for (const Substitute& substitute : kSubstitutes) {
    const std::optional<double>& value = supplied.*substitute.value;
    if (value && !optics.Has(substitute.label))
      table.supplied.emplace_back(substitute.label, *value);
  }
  if (supplied.filter != CtfFilter::kNone) table.supplied.emplace_back(LabelOf(supplied.filter), 1);
  table.has_defocus = optics.Has("rlnDefocusU");
  THAW_RETURN_IF_ERROR(ReadRows(optics, supplied, table));
  if (LooksLikeWarpTilts(table))
    return TiltSeries(name, "rows of one rlnGroupName are dose-weighted");
  AssignHalves(table);
  if (table.has_defocus) {
    const auto defocus = [](const ParticleRow& row) {
      return std::abs(row.ctf.defocus_u_angstrom);
    };
    THAW_RETURN_IF_ERROR(
        CheckDefocusUnit(name, defocus(std::ranges::max(table.rows, {}, defocus))));
  }
  for (const OpticsGroup& group : table.groups) {
    if (table.has_defocus || group.filter == CtfFilter::kNone) continue;
    return BadInput(name,
                    "the images were filtered by their CTF, but the defocus for that is missing");
  }
  return table;
}

}  // namespace thaw::io
