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

// Points of the image's half-plane, in 1/Å; a whole number of chunks.
struct Frequencies {
  int chunks() const { return x.size() / kChunk; }

  AlignedVector<float> x, y;
};

// An image ready to be matched. For a template T, the noise-weighted correlation is
// Σ (real · Re T + imaginary · Im T), and its squared norm is Σ weight · |T|².
struct FilteredImage {
  AlignedVector<float> real, imaginary, weight;
};

struct Shift {
  float x_angstrom = 0;
  float y_angstrom = 0;
};

// Poses and their running sums. A cell is one orientation with one shift; the cells of an
// orientation share its slice.
struct PoseBatch {
  struct Slice {
    Rotation rotation;
    float log_weight = 0;  // Prior of the orientation's cell, times the area of a shift's cell.
    int first_cell = 0;
    int cell_count = 0;
  };

  int finished_slices = 0;  // The kernels pass over this many.
  std::vector<Shift> shifts;
  std::vector<Slice> slices;
  AlignedVector<Lanes> norm;         // Per slice.
  std::vector<int> shift_of_cell;    // Index into `shifts`.
  AlignedVector<Lanes> correlation;  // Per cell.
  AlignedVector<Lanes> log_mass;     // Per cell: likelihood times prior.
};

}  // namespace thaw
