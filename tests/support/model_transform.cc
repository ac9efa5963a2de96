#include "tests/support/model_transform.h"

#include <cmath>
#include <cstring>
#include <vector>

#include "worker/compute/gemm.h"

namespace thaw {
namespace {

using Complex = std::complex<float>;

constexpr double kOversampling = 3;

// Interpolation is most of the work, so it uses the compiler's portable vectors.
using Four = float __attribute__((vector_size(16)));

// The cubic B-spline's weights at a share t of the way from the second knot to the third.
inline Four SplineWeights(float t) {
  return (((Four{-1, 3, -3, 1} * t + Four{3, -6, 3, 0}) * t + Four{-3, 0, 3, 0}) * t +
          Four{1, 4, 1, 0}) *
         (1.0F / 6);
}

inline Four TwoKnots(const Complex* first) {
  Four values;
  std::memcpy(&values, first, sizeof(values));
  return values;
}

}  // namespace

AlignedVector<Complex> TransformAxis(const AlignedVector<Complex>& values, int size, int radius,
                                     double period_samples, bool for_spline) {
  const int64_t count = 2 * radius + 1;
  const int64_t rows = values.size() / size;
  std::vector<Complex> waves(2 * size * count);
  for (int i = 0; i < size; ++i) {
    const int position = i - size / 2;
    const double phase = kPi * position / period_samples;
    const double gain = for_spline && position != 0 ? std::pow(phase / std::sin(phase), 4) : 1;
    for (int j = 0; j < count; ++j) {
      const Complex wave(std::polar(gain, -2 * phase * (j - radius)));
      waves[2 * i * count + j] = wave;
      waves[(2 * i + 1) * count + j] = wave * Complex(0, 1);
    }
  }
  std::vector<Complex> product(rows * count);
  Multiply(rows, 2 * count, 2 * size, reinterpret_cast<const float*>(values.data()),
           reinterpret_cast<const float*>(waves.data()), reinterpret_cast<float*>(product.data()));
  AlignedVector<Complex> transposed(product.size());
  for (int64_t row = 0; row < rows; ++row) {
    for (int j = 0; j < count; ++j) transposed[j * rows + row] = product[row * count + j];
  }
  return transposed;
}

ModelTransform::ModelTransform(const Volume& map, double band_per_angstrom)
    : period_angstrom_(kOversampling * map.size * map.voxel_angstrom),
      radius_(band_per_angstrom * period_angstrom_ + 3),
      knots_(map.values.begin(), map.values.end()) {
  for (Complex& value : knots_) {
    // Subnormal tails would slow the products a hundredfold.
    value *= std::abs(value.real()) < 1e-20F ? 0 : std::pow(map.voxel_angstrom, 3);
  }
  for (int axis = 0; axis < 3; ++axis) {
    knots_ = TransformAxis(knots_, map.size, radius_, kOversampling * map.size, true);
  }
}

Complex ModelTransform::operator()(const Vector3& k_per_angstrom) const {
  const float x = k_per_angstrom.x * period_angstrom_ + radius_;
  const float y = k_per_angstrom.y * period_angstrom_ + radius_;
  const float z = k_per_angstrom.z * period_angstrom_ + radius_;
  const int64_t side = 2 * radius_ + 1;
  const int64_t ix = x;
  const int64_t iy = y;
  const int64_t iz = z;
  const Four wx = SplineWeights(x - ix);
  const Four wy = SplineWeights(y - iy);
  const Four wz = SplineWeights(z - iz);
  Four left{};
  Four right{};
#pragma GCC unroll 4
  for (int plane = 0; plane < 4; ++plane) {
    const Complex* row = &knots_[((iz - 1 + plane) * side + iy - 1) * side + ix - 1];
    const auto along_y = [&](const Complex* first) {
      return wy[0] * TwoKnots(first) + wy[1] * TwoKnots(first + side) +
             (wy[2] * TwoKnots(first + 2 * side) + wy[3] * TwoKnots(first + 3 * side));
    };
    left += wz[plane] * along_y(row);
    right += wz[plane] * along_y(row + 2);
  }
  const Four sum =
      left * Four{wx[0], wx[0], wx[1], wx[1]} + right * Four{wx[2], wx[2], wx[3], wx[3]};
  return {sum[0] + sum[2], sum[1] + sum[3]};
}

}  // namespace thaw
