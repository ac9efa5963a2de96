#pragma once

// Everything about a search that is the same for all particles.

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/compute/slice_cache.h"
#include "worker/imaging/harmonic_bank.h"
#include "worker/imaging/matched_filter.h"
#include "worker/imaging/rotation_lattice.h"
#include "worker/imaging/symmetry.h"
#include "worker/stages/likelihood/calibration.h"
#include "worker/stages/likelihood/model_grids.h"

namespace thaw::likelihood {

// No shift beyond this share of the box is searched.
inline constexpr double kFarthestShift = 0.25;

// Lanes of one block whose models look alike at low resolution, and so are searched together.
struct ModelGroup {
  const ModelBlock* block = nullptr;
  int first_lane = 0;
  int end_lane = 0;
  int block_index = 0;
  std::optional<HarmonicBank> bank;  // Of their mean. A local search has none.
};

// A lattice of rotations that every particle uses, so that its slices are worth keeping.
struct SharedLevel {
  RotationLattice rotations;
  std::vector<std::unique_ptr<SliceCache>> caches;  // Per block.
};

// In units of the lattice's spacing.
struct ShiftPoint {
  bool operator==(const ShiftPoint&) const = default;

  int x = 0;
  int y = 0;
};

// Thread-safe. The blocks must outlive it.
struct SearchSpace {
  static absl::StatusOr<SearchSpace> Create(const Settings& settings,
                                            const Calibration& calibration, const Survey& survey,
                                            std::span<const ModelBlock> blocks, double cache_bytes);

  // The band that a lattice of rotations can follow, and the reverse.
  double BandForSpacing(double spacing_radians) const;
  double SpacingForBand(double band_per_angstrom) const {
    return BandForSpacing(band_per_angstrom);
  }
  int ChunksFor(const RotationLattice& level) const;
  // The spacing of shifts that moves the molecule as far as a spacing of rotations does.
  double ShiftSpacingFor(double spacing_radians) const;

  Settings settings;
  std::vector<ContrastComponent> contrast;
  ShiftPrior shift_prior;
  double lever_angstrom = 0;
  MatchedFilter filter;
  // Of a typical template, at each of the filter's frequencies; and of its change per radian.
  std::vector<float> power;
  std::vector<float> turn_power;

  // The first level.
  RotationLattice rotations;
  AsymmetricUnit unit;
  std::vector<RotationLattice::Point> views;
  double shift_spacing_angstrom = 0;
  std::vector<ShiftPoint> shifts;
  int chunks = 0;

  // From the first level to the one that can follow the full band.
  std::vector<SharedLevel> ladder;

  int model_count = 0;
  std::vector<ModelGroup> groups;
};

// The band of the first level, unless the molecule is too round for it.
double CoarseBand(const Survey& survey);

}  // namespace thaw::likelihood
