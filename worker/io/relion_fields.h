#pragma once

// What RELION's tables of particles and of micrographs share: numbers, and optics groups.

#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/aberrations.h"
#include "worker/io/star.h"
#include "worker/physics/ctf.h"

namespace thaw::io {

// What was done to the images with their CTF before they were stored.
enum class CtfFilter { kNone, kPhaseFlipped, kPremultiplied };

inline const char* LabelOf(CtfFilter filter) {
  return filter == CtfFilter::kPhaseFlipped ? "rlnCtfDataArePhaseFlipped"
                                            : "rlnCtfDataAreCtfPremultiplied";
}

// The user's values for what a file lacks. One that contradicts the file is an error, except that
// the pixel size replaces a stack header's or one derived from the magnification: both go stale.
struct SuppliedOptics {
  std::optional<double> pixel_angstrom;
  std::optional<double> voltage_kv;
  std::optional<double> spherical_aberration_mm;
  std::optional<double> amplitude_contrast;
  CtfFilter filter = CtfFilter::kNone;
};

// The numbers that describe a particle or micrograph. Each may stand in its row or in its optics
// group's.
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
  double micrograph_pixel = 0, movie_pixel = 0, coordinate_x = 0, coordinate_y = 0;
  double dose_per_frame = 0, total_dose = 0, pre_exposure = 0;
  // What `thaw merge` wrote. A dose of 0 is unknown.
  double frames = 1, frame_dose = 0, second_frames = 0, second_frame_dose = 0;
  double second_defocus_u = 0, second_defocus_v = 0;

  Ctf ToCtf() const {
    Ctf ctf = {defocus_u,          defocus_v,   defocus_angle, voltage, spherical_aberration,
               amplitude_contrast, phase_shift, b_factor,      scale};
    if (second_frames == 0) return ctf;
    constexpr double kHarmlessDose = 1e-4;
    ctf.second_defocus_angstrom = (second_defocus_u + second_defocus_v) / 2;
    ctf.first_dose = frames * (frame_dose > 0 ? frame_dose : kHarmlessDose);
    ctf.second_dose = second_frames * (frame_dose > 0 ? second_frame_dose : kHarmlessDose);
    return ctf;
  }

  static constexpr double kUnset = -999;  // RELION's mark for an angle that is not known yet.
};

struct Field {
  const char* label;
  double Numbers::* member;
  double lowest = -1e6;
  double highest = 1e6;
};

// What the user can supply in place of a column.
struct Substitute {
  const char* label;
  const char* flag;
  double Numbers::* member;
  std::optional<double> SuppliedOptics::* value;
};

inline constexpr std::array kSubstitutes = {
    Substitute{"rlnImagePixelSize", "--pixel-size", &Numbers::pixel,
               &SuppliedOptics::pixel_angstrom},
    Substitute{"rlnVoltage", "--voltage", &Numbers::voltage, &SuppliedOptics::voltage_kv},
    Substitute{"rlnSphericalAberration", "--spherical-aberration", &Numbers::spherical_aberration,
               &SuppliedOptics::spherical_aberration_mm},
    Substitute{"rlnAmplitudeContrast", "--amplitude-contrast", &Numbers::amplitude_contrast,
               &SuppliedOptics::amplitude_contrast},
};

// Values that differ by less are the same one, rounded differently.
inline bool Agree(double a, double b) { return std::abs(a - b) <= 1e-3 * std::abs(a); }

// Walks one table's rows, reading those that it has of the CTF's fields and of `fields`.
class Cursor {
 public:
  Cursor(const StarFile& star, const StarTable& table, std::span<const Field> fields = {});

  void MoveTo(int64_t row) {
    row_ = row;
    SplitStarRow(table_.rows[row], values_);
  }
  std::string_view operator[](int column) const { return values_[column]; }

  template <typename... Parts>
  absl::Status Fault(const Parts&... cause) const {
    return BadInput(star_.Locate(table_, row_), cause...);
  }

  absl::StatusOr<double> Number(int column) const;
  absl::Status Read(Numbers& numbers) const;
  absl::Status ReadList(const char* label, std::vector<double>& list) const;

  // Refuses numbers that contradict the user's.
  absl::Status CheckAgainst(const SuppliedOptics& supplied, const Numbers& numbers) const;

 private:
  const StarFile& star_;
  const StarTable& table_;
  std::vector<std::pair<const Field*, int>> fields_;
  int64_t row_ = 0;
  std::vector<std::string_view> values_;
};

// A file's optics groups, as seen from its table of rows. Without an optics table there is one.
class OpticsTable {
 public:
  struct Group {
    Numbers numbers;          // The user's stand in for those that the table lacks.
    Aberrations aberrations;  // Only the Zernike terms.
  };

  static absl::StatusOr<OpticsTable> Read(const StarFile& star, const StarTable& rows,
                                          std::span<const Field> fields,
                                          const SuppliedOptics& supplied);

  bool exists() const { return optics_ != nullptr; }
  const StarTable* table() const { return optics_; }
  // In either table.
  bool Has(const char* label) const {
    return rows_->Column(label) || (exists() && optics_->Column(label));
  }
  // Refuses one of a pair of columns without the other.
  absl::Status CheckPair(const char* a, const char* b) const;
  // Names the columns that are missing, and the flags that would replace them.
  absl::Status CheckComplete(const SuppliedOptics& supplied, bool needs_pixel) const;

  // Fills `numbers` for the cursor's row, and returns its group.
  absl::StatusOr<const Group*> ReadRow(const Cursor& cursor, Numbers& numbers) const;

 private:
  std::string name_;
  const StarTable* rows_ = nullptr;
  const StarTable* optics_ = nullptr;
  std::optional<int> group_column_;
  bool has_defocus_angle_ = false;
  std::map<double, Group> groups_;
};

absl::Status TiltSeries(const std::string& name, const std::string& evidence);
bool IsTiltSeries(const absl::Status& refusal);
// By the labels that only tomography uses.
absl::Status RefuseTiltSeries(const StarFile& star);
// Refuses defocus values that are all so small that they must be in micrometres.
absl::Status CheckDefocusUnit(const std::string& name, double largest_defocus);

}  // namespace thaw::io
