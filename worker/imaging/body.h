#pragma once

// A model's density apart from its surroundings, and its Fourier transform on any lattice.

#include <array>
#include <complex>

#include "worker/compute/aligned_vector.h"
#include "worker/physics/pose.h"
#include "worker/physics/volume.h"

namespace thaw {

// Distances are from the map's centre. Moments are weighted by squared density.
struct BodyShape {
  double radius_angstrom = 0;        // Holds all the density. Zero for an empty map.
  double solid_radius_angstrom = 0;  // Holds the bulk of what stands out of the solvent's noise.
  double lever_angstrom = 0;         // Root mean square of one coordinate.
  Vector3 centre_angstrom;
  double voxel_angstrom = 0;
  float solvent_level = 0;
};

// The radius leaves out the given share of the squared density.
BodyShape MeasureBody(const Volume& map, double neglected_share = 1e-4);

// The map less its solvent level, masked to a sphere and cropped to fit it.
Volume CutOutBody(const Volume& map, float solvent_level, double radius_angstrom);

struct TransformLattice {
  double period_angstrom = 0;   // Point j of an axis lies at j / period per Å.
  std::array<int, 3> radius{};  // x runs from 0, y and z from minus their radius, up to it.
  Vector3 origin_angstrom;      // The point of the map from which phases are measured.
  // Divides the density by the transform of the trilinear kernel, so interpolation restores it.
  bool for_interpolation = false;
};

// ∫ density · exp(−2πi k·r) dr, with x fastest. It is three matrix products, so it is exact for
// any period and voxel size, and computes nothing beyond the band.
AlignedVector<std::complex<float>> Transform(const Volume& map, const TransformLattice& lattice);

}  // namespace thaw
