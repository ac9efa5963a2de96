#include "worker/io/micrograph_table.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <utility>

#include "absl/strings/match.h"
#include "proto/status_macros.h"
#include "worker/io/cs_to_star.h"
#include "worker/io/file_kind.h"
#include "worker/io/particle_files.h"

namespace thaw::io {
namespace {

constexpr std::array kMicrographFields = {
    Field{"rlnMicrographPixelSize", &Numbers::micrograph_pixel, 0, 1000},
    Field{"rlnMicrographOriginalPixelSize", &Numbers::movie_pixel, 0, 1000},
    Field{"rlnCoordinateX", &Numbers::coordinate_x},
    Field{"rlnCoordinateY", &Numbers::coordinate_y},
    Field{"rlnMicrographDoseRate", &Numbers::dose_per_frame, 0},
    Field{"rlnMicrographPreExposure", &Numbers::pre_exposure, 0},
    Field{"cs/mscope_params/total_dose_e_per_A2", &Numbers::total_dose, 0},
};

const StarTable* TableWith(const StarFile& star, const char* label) {
  const auto found = std::ranges::find_if(
      star.tables(), [&](const StarTable& table) { return table.Column(label).has_value(); });
  return found == star.tables().end() ? nullptr : &*found;
}

absl::StatusOr<StarFile> ReadAsStar(const FileHandle& file,
                                    std::span<const FileHandle> passthroughs) {
  THAW_ASSIGN_OR_RETURN(const FileKind kind, KindOf(file));
  if (kind == FileKind::kText && passthroughs.empty()) return StarFile::Read(file);
  if (kind != FileKind::kCryosparc) {
    return WrongKind(
        file->name(), kind,
        passthroughs.empty() ? "a table of micrographs" : "a .cs file that takes a passthrough");
  }
  THAW_ASSIGN_OR_RETURN(const CsTable cs, ReadJoinedCs(file, passthroughs));
  return MicrographsToStar(cs);
}

absl::Status RefuseRawMovies(const StarFile& star) {
  const StarTable* table = TableWith(star, "rlnMicrographGainName");
  if (table == nullptr) return absl::OkStatus();
  Cursor cursor(star, *table);
  for (size_t row = 0; row < table->rows.size(); ++row) {
    cursor.MoveTo(row);
    const std::string gain(cursor[*table->Column("rlnMicrographGainName")]);
    if (!gain.empty())
      return cursor.Fault("the frames lack gain correction; apply ", gain, " to them first");
  }
  return absl::OkStatus();
}

absl::StatusOr<double> PixelOf(const Cursor& cursor, const Numbers& n, const MicrographTable& table,
                               const SuppliedOptics& supplied) {
  const double stated =
      table.lists_movies && n.movie_pixel > 0 ? n.movie_pixel : n.micrograph_pixel;
  if (stated > 0 && supplied.pixel_angstrom && !Agree(stated, *supplied.pixel_angstrom)) {
    return cursor.Fault("the pixel size is ", stated, ", but --pixel-size says ",
                        *supplied.pixel_angstrom, "; correct one, or drop the option");
  }
  if (stated > 0 || supplied.pixel_angstrom) return supplied.pixel_angstrom.value_or(stated);
  // Beside particles, the magnification is that of their perhaps rescaled images.
  const double derived = 1e4 * n.detector_pixel / n.magnification;
  return derived >= 0.1 && derived <= 1000 && !table.rows().Column("rlnImageName") ? derived : 0;
}

absl::Status ReadMicrographs(const OpticsTable& optics, const SuppliedOptics& supplied,
                             MicrographTable& table) {
  const StarTable& rows = table.rows();
  const int name_column =
      *rows.Column(table.lists_movies ? "rlnMicrographMovieName" : "rlnMicrographName");
  const std::optional<int> picks_column = rows.Column("rlnMicrographCoordinates");
  const bool has_picks = optics.Has("rlnCoordinateX");
  const bool has_defocus = optics.Has("rlnDefocusU");
  std::unordered_map<std::string_view, int> numbers;
  Cursor cursor(table.star, rows, kMicrographFields);
  Numbers n;
  double largest_defocus = 0;
  for (int64_t row = 0; row < std::ssize(rows.rows); ++row) {
    cursor.MoveTo(row);
    THAW_RETURN_IF_ERROR(optics.ReadRow(cursor, n).status());
    THAW_RETURN_IF_ERROR(cursor.CheckAgainst(supplied, n));
    const std::string_view name = cursor[name_column];
    const auto [entry, added] = numbers.try_emplace(name, table.micrographs.size());
    if (added) {
      Micrograph one{.name = std::string(name),
                     .first_row = row,
                     .voltage_kv = n.voltage,
                     .dose_per_frame = n.dose_per_frame,
                     .total_dose = n.total_dose,
                     .pre_exposure = n.pre_exposure};
      if (name.empty()) return cursor.Fault("no file is named");
      if (absl::EndsWithIgnoreCase(one.name, ".eer")) {
        return cursor.Fault(one.name,
                            " is a raw EER movie; convert it to gain-corrected frames first");
      }
      THAW_ASSIGN_OR_RETURN(one.pixel_angstrom, PixelOf(cursor, n, table, supplied));
      if (has_defocus) one.ctf = n.ToCtf();
      if (picks_column) one.picks_file = cursor[*picks_column];
      table.micrographs.push_back(std::move(one));
    } else if (!has_picks && !rows.Column("rlnImageName")) {
      return cursor.Fault(std::string(name), " is already in row ",
                          table.micrographs[entry->second].first_row + 1);
    }
    table.micrograph_of_row.push_back(entry->second);
    largest_defocus = std::max(largest_defocus, std::abs(n.defocus_u));
    if (!has_picks) continue;
    Micrograph& micrograph = table.micrographs[entry->second];
    micrograph.picks.push_back({n.coordinate_x, n.coordinate_y});
    if (!has_defocus) continue;
    // A running mean of the defocus. The astigmatism stays the first particle's.
    Ctf& ctf = *micrograph.ctf;
    const double change =
        (n.defocus_u + n.defocus_v - ctf.defocus_u_angstrom - ctf.defocus_v_angstrom) / 2 /
        micrograph.picks.size();
    ctf.defocus_u_angstrom += change;
    ctf.defocus_v_angstrom += change;
  }
  return has_defocus ? CheckDefocusUnit(table.star.name(), largest_defocus) : absl::OkStatus();
}

}  // namespace

absl::StatusOr<MicrographTable> ReadMicrographTable(const FileHandle& file,
                                                    const SuppliedOptics& supplied,
                                                    std::span<const FileHandle> passthroughs) {
  MicrographTable table;
  THAW_ASSIGN_OR_RETURN(table.star, ReadAsStar(file, passthroughs));
  THAW_RETURN_IF_ERROR(RefuseTiltSeries(table.star));
  const StarTable* rows = TableWith(table.star, "rlnMicrographName");
  table.lists_movies = rows == nullptr;
  if (table.lists_movies) rows = TableWith(table.star, "rlnMicrographMovieName");
  if (rows == nullptr) {
    return BadInput(file->name(),
                    "has no micrograph table: the columns rlnMicrographName and "
                    "rlnMicrographMovieName are missing");
  }
  if (rows->rows.empty()) return BadInput(file->name(), "the micrograph table has no rows");
  table.table_index = rows - table.star.tables().data();
  if (table.lists_movies) THAW_RETURN_IF_ERROR(RefuseRawMovies(table.star));
  THAW_ASSIGN_OR_RETURN(const OpticsTable optics,
                        OpticsTable::Read(table.star, *rows, kMicrographFields, supplied));
  table.has_optics_table = optics.exists();
  THAW_RETURN_IF_ERROR(optics.CheckPair("rlnCoordinateX", "rlnCoordinateY"));
  if (optics.Has("rlnDefocusU"))
    THAW_RETURN_IF_ERROR(optics.CheckComplete(supplied, /*needs_pixel=*/false));
  THAW_RETURN_IF_ERROR(ReadMicrographs(optics, supplied, table));
  return table;
}

absl::StatusOr<std::vector<Pick>> ReadPicks(const FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(const StarFile star, StarFile::Read(file));
  const StarTable* table = TableWith(star, "rlnCoordinateX");
  // RELION writes no columns for a micrograph without picks.
  if (std::ranges::all_of(star.tables(), [](const StarTable& one) { return one.rows.empty(); }))
    return std::vector<Pick>();
  if (table == nullptr || !table->Column("rlnCoordinateY")) {
    return BadInput(file->name(),
                    "has no picks: the column rlnCoordinateX or rlnCoordinateY is missing");
  }
  std::vector<Pick> picks(table->rows.size());
  Cursor cursor(star, *table, kMicrographFields);
  Numbers numbers;
  for (size_t row = 0; row < picks.size(); ++row) {
    cursor.MoveTo(row);
    THAW_RETURN_IF_ERROR(cursor.Read(numbers));
    picks[row] = {numbers.coordinate_x, numbers.coordinate_y};
  }
  return picks;
}

}  // namespace thaw::io
