#pragma once

// Fourier transforms by direct sums, for the exhaustive integral.

#include <complex>

#include "worker/compute/aligned_vector.h"
#include "worker/physics/pose.h"
#include "worker/physics/volume.h"

namespace thaw {

// Replaces the fastest axis by frequencies −radius … radius, and makes it the slowest. Dividing by
// the cubic B-spline's transform, if asked, lets that spline interpolate the result.
AlignedVector<std::complex<float>> TransformAxis(const AlignedVector<std::complex<float>>& values,
                                                 int size, int radius, double period_samples,
                                                 bool for_spline);

// voxel³ · Σ value · exp(−2πi k·r), by cubic splines on a grid oversampled three times.
class ModelTransform {
 public:
  ModelTransform(const Volume& map, double band_per_angstrom);

  std::complex<float> operator()(const Vector3& k_per_angstrom) const;

 private:
  float period_angstrom_;
  int radius_;
  AlignedVector<std::complex<float>> knots_;
};

}  // namespace thaw
