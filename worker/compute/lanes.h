#pragma once

// The data that the pose search's kernels work on. One vector holds the same quantity for
// sixteen models, so a pose costs the same for all of them as for one.

#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "worker/compute/aligned_vector.h"
#include "worker/physics/pose.h"

namespace thaw {

inline constexpr int kLanes = 16;

// Not over-aligned, since GCC 12 misplaces such return values; AlignedVector aligns the arrays.
struct Lanes : std::array<float, kLanes> {
  THAW_HOST_DEVICE static Lanes Filled(float value) {
    Lanes lanes;
    for (float& lane : lanes) lane = value;
    return lanes;
  }
};

struct LogSum {
  Lanes total;  // log Σ exp(value); −∞ if there are none.
  Lanes largest;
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

  // The highest frequency whose eight neighbours the grid holds.
  double Reach() const { return (radius - 1.0) / period_angstrom; }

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

// The number of chunks, at least one, that about covers a band. Here and below, frequencies must be
// in ascending order of magnitude.
THAW_HOST_DEVICE inline int ChunksCovering(std::span<const float> kx, std::span<const float> ky,
                                           float band_per_angstrom) {
  size_t point = kChunk + kChunk / 4;
  while (point < kx.size() && std::hypot(kx[point], ky[point]) < band_per_angstrom) point += kChunk;
  return point / kChunk;
}

// Of a small, finely sampled grid and perhaps a wider one, that from which a chunk is cut.
inline const FourierGrid& GridFor(std::span<const FourierGrid> grids, std::span<const float> kx,
                                  std::span<const float> ky, int chunk) {
  const int last = (chunk + 1) * kChunk - 1;
  return std::hypot(kx[last], ky[last]) <= grids.front().Reach() ? grids.front() : grids.back();
}

// Where the coefficients of a cubic B-spline over frequency lie.
struct KnotLayout {
  // x runs from −1 and y from −radius, up to the radius.
  THAW_HOST_DEVICE int Index(int x, int y) const { return (y + radius) * (radius + 2) + x + 1; }
  THAW_HOST_DEVICE int count() const { return Index(radius, radius) + 1; }

  float period_angstrom = 0;  // Knot j lies at j / period per Å.
  int radius = 0;
};

// An image ready to be matched. For a template T, the noise-weighted correlation is
// ∫ (real · Re T + imaginary · Im T), and its squared norm is ∫ weight · |T|², less
// mean_weight · |T(0)|².
struct FilteredImage {
  struct Knot {
    float real = 0, imaginary = 0, weight = 0, unused = 0;
  };

  KnotLayout layout;
  AlignedVector<Knot> knots;
  // The image's mean is unknown. Leaving it out separately keeps the cropped weights smooth.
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

}  // namespace thaw
