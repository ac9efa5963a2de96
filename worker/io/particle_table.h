#pragma once

// RELION particle tables, from before 3.1 (one table) to 5 (with optics groups).

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/aberrations.h"
#include "worker/io/file.h"
#include "worker/io/star.h"
#include "worker/physics/ctf.h"
#include "worker/physics/pose.h"

namespace thaw::io {

// The user's values for what a file lacks. One that contradicts the file is an error, except that
// the pixel size replaces a stack header's or one derived from the magnification: both go stale.
struct SuppliedOptics {
  std::optional<double> pixel_angstrom;
  std::optional<double> voltage_kv;
  std::optional<double> spherical_aberration_mm;
  std::optional<double> amplitude_contrast;
};

struct ParticleRow {
  int32_t stack = 0;    // Into ParticleTable::stacks.
  int32_t section = 0;  // From 0.
  int32_t group = 0;    // Into ParticleTable::groups.
  // 0 or 1: the table's half set or, if it has no split, one that follows from the image alone.
  int32_t half = 0;
  Ctf ctf;    // Defocus is 0 if the table has none.
  Pose pose;  // What the table lacks is 0.
};

// What was done to the images with their CTF before they were stored.
enum class CtfFilter { kNone, kPhaseFlipped, kPremultiplied };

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
  bool is_bare_stack = false;

  std::vector<std::string> stacks;  // As the table spells them, in order of first use.
  std::vector<ParticleRow> rows;    // Never empty.
  std::vector<OpticsGroup> groups;  // Those in use.
  double pixel_angstrom = 0;
  int box_pixels = 0;  // 0 if the table does not say.
  bool has_defocus = false;
  bool has_half_sets = false;
  std::optional<int64_t> first_row_without_angles;

  const StarTable& particles() const { return star.tables()[table_index]; }
  // "NAME: row 3 (line 25)", for a row counted from 0.
  std::string Locate(int64_t row) const { return star.Locate(particles(), row); }
};

// Reads a STAR file, or makes a table for a bare MRC stack, whose one entry in `stacks` is then the
// file's own name. Opens no stack. Refuses tilt series, images already filtered by their CTF, and
// mixed boxes or pixel sizes.
absl::StatusOr<ParticleTable> ReadParticleTable(const FileHandle& file,
                                                const SuppliedOptics& supplied = {});

}  // namespace thaw::io
