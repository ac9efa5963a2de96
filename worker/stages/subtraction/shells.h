#pragma once

// The physical model. A membrane's profile is a cubic B-spline over the distance z from its
// middle, so a spherical vesicle is a sum of thin shells, one for each knot.
//
// Filtering a projection with an isotropic gain G(|k|) is the same as filtering the object with it.
// For a spherical object v(r), that convolves r · v(r), continued as an odd function, with the
// one-dimensional transform of G. So no image is transformed here: a filtered shell is one short
// convolution, followed by the chords 2 (√(b² − ρ²) − √(a² − ρ²)) through layers from a to b.

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "worker/stages/subtraction/matrix.h"

namespace thaw::subtraction {

inline constexpr float kKnotAngstrom = 6;
inline constexpr int kKnots = 41;  // They reach 120 Å, to hold the fringes where no CTF is known.
inline constexpr float kTableStepAngstrom = 2;
inline constexpr float kReachAngstrom = 200;  // Beyond the outline, a vesicle's image is 0.

constexpr float KnotPosition(int knot) {
  constexpr int kMiddle = kKnots / 2;
  return (knot - kMiddle) * kKnotAngstrom;
}

// A real gain at a frequency in 1/Å.
using Transfer = std::function<float(float)>;

// A spline's shape after filtering, at the multiples of kTableStepAngstrom from 0.
std::vector<float> FilteredSpline(const Transfer& transfer);

// Not thread-safe.
class Shells {
 public:
  explicit Shells(const Transfer& transfer) : kernel_(FilteredSpline(transfer)) {}

  // Row k is the filtered projection of knot k's shell, in Å, for a sphere of `ring` knots. Its
  // columns are the multiples of kTableStepAngstrom, and the last one is 0.
  const Matrix& Projections(int ring);

 private:
  const std::vector<float>& Project(int ring);

  std::vector<float> kernel_;
  std::map<int, std::vector<float>> shells_;
  std::map<int, Matrix> spheres_;
};

// The transform of a sphere with this profile at a frequency above 0, in Å³.
float SphereTransform(std::span<const float> profile, float radius, float frequency);

}  // namespace thaw::subtraction
