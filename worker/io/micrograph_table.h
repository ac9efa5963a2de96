#pragma once

// Lists of micrographs or movies with their CTFs, and particle picks, from STAR and .cs files.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/file.h"
#include "worker/io/relion_fields.h"
#include "worker/io/star.h"
#include "worker/physics/ctf.h"

namespace thaw::io {

// In pixels from 0, along the columns and rows that ImageFile::Read gives for the micrograph that
// the table names.
struct Pick {
  double x = 0, y = 0;
};

struct Micrograph {
  std::string name;           // As the table spells it.
  int64_t first_row = 0;      // In the table, from 0.
  double pixel_angstrom = 0;  // 0 if neither the table nor the user says.
  double voltage_kv = 0;      // Likewise. A table without defocus may have it.
  std::optional<Ctf> ctf;     // In a table of particles, with their mean defocus.
  // In electrons per Å², or 0 if unknown.
  double dose_per_frame = 0, total_dose = 0, pre_exposure = 0;
  std::vector<Pick> picks;
  std::string picks_file;  // For ReadPicks, if the table is one of RELION's lists of such files.
};

struct MicrographTable {
  StarFile star;        // A .cs file is converted, with all its fields.
  int table_index = 0;  // Of the micrographs or picks, in `star`.
  bool has_optics_table = false;
  bool lists_movies = false;  // Names come from rlnMicrographMovieName, not rlnMicrographName.
  std::vector<Micrograph> micrographs;  // In order of first use. Never empty.
  std::vector<int> micrograph_of_row;

  const StarTable& rows() const { return star.tables()[table_index]; }
};

// Rows with coordinates are gathered by micrograph. Opens no image. Refuses tilt series, EER
// movies, and movies that come with a gain reference.
absl::StatusOr<MicrographTable> ReadMicrographTable(const FileHandle& file,
                                                    const SuppliedOptics& supplied = {},
                                                    std::span<const FileHandle> passthroughs = {});

// One micrograph's coordinate file.
absl::StatusOr<std::vector<Pick>> ReadPicks(const FileHandle& file);

}  // namespace thaw::io
