#pragma once

// The data that the pose search's kernels work on. One vector holds the same quantity for
// sixteen models, so a pose costs the same for all of them as for one.

#include <array>
#include <cstdint>
#include <vector>

#include "worker/compute/aligned_vector.h"
#include "worker/physics/pose.h"

namespace thaw {

inline constexpr int kLanes = 16;

// Not over-aligned, since GCC 12 misplaces such return values; AlignedVector aligns the arrays.
struct Lanes : std::array<float, kLanes> {
  static Lanes Filled(float value) {
    Lanes lanes;
    lanes.fill(value);
    return lanes;
  }
};

// The half-space kx ≥ 0 of sixteen models' 3D transforms, oversampled for trilinear
// interpolation. Sixteen-bit values make a voxel one cache line, and double the arithmetic rate.
struct FourierGrid {
  struct alignas(64) Voxel : std::array<int16_t, 2 * kLanes> {};  // Real, imaginary, real, …
  // Half the range of int16_t, so that differences fit too.
  static constexpr int kLargestValue = 16383;

  int64_t Index(int x, int y, int z) const {
    return ((z + radius) * int64_t{2 * radius + 1} + y + radius) * (radius + 1) + x;
  }

  float period_angstrom = 0;  // Voxel j lies at j / period per Å.
  int radius = 0;             // In voxels.
  Lanes unit{};               // What one count stands for.
  AlignedVector<Voxel> voxels;
};

// Frequencies are processed in chunks of this many, and a band is a whole number of chunks.
inline constexpr int kChunk = 64;

// Points of a half-plane, in 1/Å; a whole number of chunks.
struct Frequencies {
  int chunks() const { return x.size() / kChunk; }

  AlignedVector<float> x, y;
  // What each stands for in an integral over the whole plane, in 1/Å².
  AlignedVector<float> area;
};

// An image ready to be matched, as the coefficients of a cubic B-spline over frequency. For a
// template T, the noise-weighted correlation is ∫ (real · Re T + imaginary · Im T), and its squared
// norm is ∫ weight · |T|², less mean_weight · |T(0)|².
struct FilteredImage {
  struct Knot {
    float real = 0, imaginary = 0, weight = 0, unused = 0;
  };

  // x runs from −1 and y from −radius, up to the radius.
  int Index(int x, int y) const { return (y + radius) * (radius + 2) + x + 1; }

  float period_angstrom = 0;  // Knot j lies at j / period per Å.
  int radius = 0;
  AlignedVector<Knot> knots;
  float mean_weight = 0;
};

// A FilteredImage at given frequencies, times their areas, so that the integrals are plain sums.
struct ImageSamples {
  AlignedVector<float> real, imaginary, weight;
};

struct Shift {
  float x_angstrom = 0;
  float y_angstrom = 0;
};

class SliceCache;

// Poses and their running sums. A cell is a view, a turn in the image plane and a shift. Only a
// view needs a slice of the models, which costs as much as fifty cells: turns and shifts are
// applied to the image.
struct PoseBatch {
  struct Orientation {
    int end_cell() const { return first_cell + cell_count; }

    int view = 0;  // Index into `views`.
    int turn = 0;  // The angle is (turn + ½) · 2π / turns.
    Rotation rotation;
    float log_weight = 0;  // Prior of the orientation's cell, times the area of a shift's cell.
    int first_cell = 0;
    int cell_count = 0;
  };

  int turns = 0;
  std::vector<Rotation> views;
  SliceCache* cache = nullptr;  // Optional.
  std::vector<int> cache_keys;  // Per view.
  std::vector<Shift> shifts;
  std::vector<Orientation> orientations;
  int finished_orientations = 0;     // The kernels pass over this many.
  AlignedVector<Lanes> norm;         // Per orientation.
  std::vector<int> shift_of_cell;    // Index into `shifts`.
  AlignedVector<Lanes> correlation;  // Per cell.
  AlignedVector<Lanes> log_mass;     // Per cell: likelihood times prior.
};

}  // namespace thaw
