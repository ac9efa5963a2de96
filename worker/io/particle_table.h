#pragma once

// Particle tables. Other formats are converted to RELION's, which is read from before 3.1 (one
// table) to 5 (with optics groups).

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/aberrations.h"
#include "worker/io/file.h"
#include "worker/io/relion_fields.h"
#include "worker/io/star.h"
#include "worker/physics/ctf.h"
#include "worker/physics/pose.h"

namespace thaw::io {

struct CsTable;

// As the table states it, for the image as stored.
struct ParticleRow {
  int32_t stack = 0;    // Into ParticleTable::stacks.
  int32_t section = 0;  // From 0.
  int32_t group = 0;    // Into ParticleTable::groups.
  // 0 or 1: the table's half set or, if it has no split, one that follows from the image alone.
  int32_t half = 0;
  Ctf ctf;    // Defocus is 0 if the table has none.
  Pose pose;  // What the table lacks is 0.
};

// Particles whose images are treated alike.
struct OpticsGroup {
  int64_t first_row = 0;  // The first particle in it.
  double pixel_angstrom = 0;
  int box_pixels = 0;  // 0 if the table does not say.
  CtfFilter filter = CtfFilter::kNone;
  Aberrations aberrations;
};

struct ParticleTable {
  StarFile star;
  int table_index = 0;  // Of the particles, in `star`.
  bool has_optics_table = false;
  // What the user said in place of a column, and the table in `star` that would hold it.
  std::vector<std::pair<std::string, double>> supplied;
  int optics_index = 0;
  bool is_bare_stack = false;
  std::shared_ptr<const CsTable> cs;  // What a cryoSPARC table was converted from.
  std::vector<std::string> notes;     // What the user should know.

  std::vector<std::string> stacks;  // As the table spells them, in order of first use.
  std::vector<ParticleRow> rows;    // Never empty.
  std::vector<OpticsGroup> groups;  // Those in use.
  double pixel_angstrom = 0;        // The coarsest group's.
  int box_pixels = 0;               // That group's, or 0 if the table does not say.
  bool has_defocus = false;
  bool has_half_sets = false;
  std::optional<int64_t> first_row_without_angles;
  std::vector<bool> left_out;  // By row, after KeepHalf. Otherwise empty.

  bool Keeps(int64_t row) const { return left_out.empty() || !left_out[row]; }
  const StarTable& particles() const { return star.tables()[table_index]; }
  // "NAME: row 3 (line 25)", for a row counted from 0.
  std::string Locate(int64_t row) const { return star.Locate(particles(), row); }
};

// Opens no stack. Refuses tilt series.
absl::StatusOr<ParticleTable> ParticlesOf(StarFile star, const SuppliedOptics& supplied = {});

// Leaves out the rows of the other half set than this one (0 or 1), and splits the rest anew.
absl::Status KeepHalf(int half, ParticleTable& table);

// Reads a STAR or .cs file, or makes a table for a bare stack, whose one entry in `stacks` is then
// the file's own name.
absl::StatusOr<ParticleTable> ReadParticleTable(const FileHandle& file,
                                                const SuppliedOptics& supplied = {});

}  // namespace thaw::io
