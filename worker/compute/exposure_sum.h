#pragma once

// Adds up exposures, each moved by an affine map and weighted by frequency.

#include <complex>
#include <memory>
#include <vector>

#include "worker/compute/planes.h"

namespace thaw {

struct ExposureWeight {
  RadialGain radial;
  // Where |kx| < columns and |ky| < rows, in whole cycles, `block` takes the place of `radial`. It
  // has 2 · rows − 1 rows, from the most negative ky. It stays short of the Nyquist frequency.
  int columns = 0, rows = 0;
  std::vector<float> block;
};

// It stays on its device, and is for one thread.
class ExposureSum {
 public:
  virtual ~ExposureSum() = default;

  // Adds the periodic image(map(x)), filtered. A shift is exact. Any other map interpolates a cubic
  // spline on a finer grid, which keeps the gain within 1% up to the Nyquist frequency.
  virtual absl::Status Add(const Plane& image, const AffineMap& map,
                           const ExposureWeight& weight) = 0;

  // Ends the sum.
  virtual absl::StatusOr<Plane> Take() = 0;
};

class ExposureSums : public Family {
 public:
  static constexpr char kName[] = "exposure sums";
  static const ExposureSums& OnCpu();

  // Both sizes must be multiples of 4.
  virtual absl::StatusOr<std::unique_ptr<ExposureSum>> Start(int width, int height) const = 0;
};

// What both devices' implementations share.

inline int FinerSize(int size) { return size / 2 * 3; }

inline AffineMap OntoFinerGrid(const AffineMap& map) {
  return AffineMap{1.5, 0, 0, 1.5}.After(map);
}

// For each row of a transform: the phase of a shift. The Nyquist frequency cannot be shifted.
inline std::vector<std::complex<float>> ShiftPhases(int size, double shift) {
  std::vector<std::complex<float>> phases(size, 1);
  for (int i = 0; i < size; ++i) {
    if (2 * i != size) phases[i] = std::polar(1.0, 2 * kPi * SignedCycles(i, size) * shift / size);
  }
  return phases;
}

// For each row of a transform: what undoes the spline's blur on the finer grid, and normalises.
inline std::vector<float> SplineFactors(int size) {
  std::vector<float> factors(size, 1.0F / size);
  for (int i = 1; i < size; ++i) {
    const double angle = kPi * SignedCycles(i, size) / FinerSize(size);
    factors[i] = 2 * i == size ? 0 : std::pow(angle / std::sin(angle), 4) / size;
  }
  return factors;
}

}  // namespace thaw
