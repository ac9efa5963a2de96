#pragma once

// Everything about a search that is the same for all particles, as plain data that a device can
// take a copy of.

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "worker/compute/lanes.h"
#include "worker/physics/orientation_prior.h"
#include "worker/physics/priors.h"
#include "worker/physics/rotation_lattice.h"

namespace thaw::search {

// How far each lane's model was moved when its grid was built, in Å.
struct LaneOffsets {
  Lanes x{}, y{}, z{};
};

// Lanes of one block whose models look alike at low resolution, and so are searched together.
struct Group {
  int block = 0;
  int model_of_lane_zero = 0;
  int first_lane = 0;
  int end_lane = 0;
  LaneOffsets offsets;
  // The largest share of a model's power, on the first level, that their mean lacks.
  float mismatch = 0;
};

// In units of the lattice's spacing.
struct ShiftPoint {
  int16_t x = 0;
  int16_t y = 0;
};

// A lattice of poses.
struct Level {
  RotationLattice rotations;
  float shift_spacing_angstrom = 0;
  int depth = 0;  // In the ladder, or beyond it.
};

struct Counts {
  THAW_HOST_DEVICE Counts operator+(const Counts& more) const {
    return {views + more.views, orientations + more.orientations, cells + more.cells};
  }
  THAW_HOST_DEVICE bool Within(const Counts& limit) const {
    return views <= limit.views && orientations <= limit.orientations && cells <= limit.cells;
  }

  int views = 0;
  int orientations = 0;
  int cells = 0;
};

// A local search covers this many deviations of its prior.
inline constexpr double kLocalReach = 3.8;

struct Constants {
  THAW_HOST_DEVICE bool is_local() const { return local_sigma_radians > 0; }

  // The band that a lattice of rotations can follow, and the reverse. Neighbouring points differ
  // in phase by 1.3 radians, at the band's edge and the typical lever.
  THAW_HOST_DEVICE float BandForSpacing(float spacing_radians) const {
    return static_cast<float>(1.3 / (2 * kPi)) / (lever_angstrom * spacing_radians);
  }
  THAW_HOST_DEVICE float SpacingForBand(float band_per_angstrom) const {
    return BandForSpacing(band_per_angstrom);
  }
  // The spacing of shifts that moves the molecule as far as a spacing of rotations does.
  THAW_HOST_DEVICE float ShiftSpacingFor(float spacing_radians) const {
    return std::sqrt(2.0F) * lever_angstrom * spacing_radians;
  }

  std::array<ContrastComponent, kContrastComponents> contrast;
  // If not 0, BioEM's likelihood for images of this many pixels replaces that mixture.
  float bioem_pixels = 0;
  ShiftPrior shift_prior;
  float local_sigma_radians = 0;  // Of the prior around a particle's own orientation, if any.
  float unit_steepness = 0;       // See AsymmetricUnitWeight.
  float lever_angstrom = 0;
  int model_count = 0;
  Level first_level;
  int first_chunks = 0;
  Counts capacity;  // Of one group's frontier.
};

template <template <class> class Table>
struct Tables : Constants {
  THAW_HOST_DEVICE int chunks() const { return kx.size() / kChunk; }
  // A level may use somewhat more band than its spacing can follow.
  THAW_HOST_DEVICE int ChunksFor(const RotationLattice& level) const {
    const float band = 1.3F * BandForSpacing(level.spacing_radians());
    return std::max(first_chunks, ChunksCovering(kx, ky, band));
  }
  // The first level's orientations, with sixteen views to a row.
  THAW_HOST_DEVICE int first_rows() const {
    return (first_views.size() + kLanes - 1) / kLanes * first_level.rotations.turns();
  }
  // The prior of a global search, which covers one asymmetric unit.
  THAW_HOST_DEVICE float ViewDensity(const Vector3& view) const {
    return AsymmetricUnitWeight(unit_centres, unit_steepness, view) *
           std::exp(ViewTable::LogDensity(view_prior, view));
  }

  Table<Group> groups;
  Table<Vector3> unit_centres;
  Table<float> view_prior;
  // A local search looks around the particle's orientation times each of these.
  Table<Rotation> mates;
  Table<RotationLattice::Point> first_views;  // A local search has none.
  Table<ShiftPoint> first_shifts;
  // The lattices that every particle uses, from the first to one that can follow the full band.
  Table<RotationLattice> ladder;
  Table<float> kx, ky, area;  // See Frequencies.
  // Of a typical template at each frequency, and of its change per radian.
  Table<float> power, turn_power;
};

template <class T>
using Borrowed = std::span<const T>;
template <class T>
using Owned = std::vector<T>;

using Space = Tables<Borrowed>;

// `place` is given each table, and returns where the device will find it.
template <class Place>
Space Placed(const Tables<Owned>& tables, const Place& place) {
  return {tables,
          place(tables.groups),
          place(tables.unit_centres),
          place(tables.view_prior),
          place(tables.mates),
          place(tables.first_views),
          place(tables.first_shifts),
          place(tables.ladder),
          place(tables.kx),
          place(tables.ky),
          place(tables.area),
          place(tables.power),
          place(tables.turn_power)};
}

}  // namespace thaw::search
