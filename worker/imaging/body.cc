#include "worker/imaging/body.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/compute/gemm.h"

namespace thaw {
namespace {

using Complex = std::complex<float>;

// Calls visit(value, x, y, z), with coordinates in voxels from the centre.
template <class Visit>
void ForEachVoxel(const Volume& map, int stride, const Visit& visit) {
  const int half = map.size / 2;
  for (int z = 0; z < map.size; z += stride) {
    for (int y = 0; y < map.size; y += stride) {
      const float* row = &map.values[(int64_t{z} * map.size + y) * map.size];
      for (int x = 0; x < map.size; x += stride) visit(row[x], x - half, y - half, z - half);
    }
  }
}

float Median(std::vector<float>& values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + values.size() / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

// `energy` is binned by squared radius, in voxels.
double RadiusHolding(const std::vector<double>& energy, double share) {
  double left = share * std::accumulate(energy.begin(), energy.end(), 0.0);
  size_t radius2 = 0;
  while (radius2 + 1 < energy.size() && (left -= energy[radius2]) > 0) ++radius2;
  return std::sqrt(radius2 + 0.5);
}

// Rows 2j and 2j + 1 hold the cosine and minus the sine for frequency j, times the voxel size.
std::vector<float> Waves(const Volume& map, const TransformLattice& lattice, int axis) {
  const Vector3& origin = lattice.origin_angstrom;
  const double start =
      -(map.size / 2) * map.voxel_angstrom - std::array{origin.x, origin.y, origin.z}[axis];
  std::vector<float> waves(2 * (lattice.radius[axis] + 1) * map.size);
  for (int i = 0; i < map.size; ++i) {
    const double phase = 2 * kPi * (start + i * map.voxel_angstrom) / lattice.period_angstrom;
    const double sinc =
        lattice.for_interpolation && phase != 0 ? std::sin(phase / 2) / (phase / 2) : 1;
    for (int j = 0; j <= lattice.radius[axis]; ++j) {
      const std::complex<double> wave = std::polar(map.voxel_angstrom / (sinc * sinc), -phase * j);
      waves[2 * j * map.size + i] = wave.real();
      waves[(2 * j + 1) * map.size + i] = wave.imag();
    }
  }
  return waves;
}

// Transforms the middle axis of [outer][size][inner]. Frequencies ±j share their two real sums.
std::vector<Complex> TransformAxis(const std::vector<Complex>& from,
                                   const std::vector<float>& waves, int outer, int size,
                                   int64_t inner) {
  const int radius = waves.size() / size / 2 - 1;
  std::vector<Complex> to(outer * (2 * radius + 1) * inner);
  std::vector<Complex> sums(2 * (radius + 1) * inner);
  for (int slab = 0; slab < outer; ++slab) {
    Multiply(2 * (radius + 1), 2 * inner, size, waves.data(),
             reinterpret_cast<const float*>(&from[slab * size * inner]),
             reinterpret_cast<float*>(sums.data()));
    Complex* zero = &to[(slab * (2 * radius + 1) + radius) * inner];
    for (int j = 0; j <= radius; ++j) {
      for (int64_t i = 0; i < inner; ++i) {
        const Complex even = sums[2 * j * inner + i];
        const Complex odd = sums[(2 * j + 1) * inner + i];
        zero[j * inner + i] = even + Complex(-odd.imag(), odd.real());
        zero[-j * inner + i] = even - Complex(-odd.imag(), odd.real());
      }
    }
  }
  return to;
}

}  // namespace

BodyShape MeasureBody(const Volume& map) {
  const int half = map.size / 2;
  std::vector<float> corners;
  ForEachVoxel(map, 1 + map.size / 32, [&](float value, int x, int y, int z) {
    if (x * x + y * y + z * z > half * half) corners.push_back(value);
  });
  BodyShape shape{.voxel_angstrom = map.voxel_angstrom, .solvent_level = Median(corners)};
  for (float& value : corners) value = std::abs(value - shape.solvent_level);
  const float four_deviations = 4 * 1.4826F * Median(corners);

  struct Moments {
    std::vector<double> by_radius2;
    double total = 0, x = 0, y = 0, z = 0, radius2 = 0;
  };
  const auto moments_above = [&](float threshold) {
    Moments sums{std::vector<double>(3 * half * half + 1)};
    ForEachVoxel(map, 1, [&](float value, int x, int y, int z) {
      const double density = value - shape.solvent_level;
      if (std::abs(density) <= threshold) return;
      const double energy = density * density;
      const int radius2 = x * x + y * y + z * z;
      sums.by_radius2[radius2] += energy;
      sums.total += energy;
      sums.x += energy * x;
      sums.y += energy * y;
      sums.z += energy * z;
      sums.radius2 += energy * radius2;
    });
    return sums;
  };
  const Moments all = moments_above(0);
  if (all.total == 0) return shape;
  Moments solid = four_deviations > 0 ? moments_above(four_deviations) : all;
  if (solid.total == 0) solid = all;

  const double voxel = map.voxel_angstrom;
  shape.radius_angstrom = voxel * RadiusHolding(all.by_radius2, 0.9999);
  shape.solid_radius_angstrom = voxel * RadiusHolding(solid.by_radius2, 0.98);
  shape.lever_angstrom = voxel * std::sqrt(solid.radius2 / solid.total / 3 + 0.25);
  shape.centre_angstrom = {static_cast<float>(voxel * solid.x / solid.total),
                           static_cast<float>(voxel * solid.y / solid.total),
                           static_cast<float>(voxel * solid.z / solid.total)};
  return shape;
}

Volume CutOutBody(const Volume& map, float solvent_level, double radius_angstrom) {
  const double radius = radius_angstrom / map.voxel_angstrom;
  const int half = std::min<int>(radius, map.size / 2);
  Volume body{2 * half + 1, map.voxel_angstrom};
  body.values.resize(int64_t{body.size} * body.size * body.size);
  ForEachVoxel(map, 1, [&](float value, int x, int y, int z) {
    // Subnormal tails would slow the products a hundredfold.
    const float density = value - solvent_level;
    if (x * x + y * y + z * z > radius * radius || std::abs(density) < 1e-20F) return;
    body.values[(int64_t{z + half} * body.size + y + half) * body.size + x + half] = density;
  });
  return body;
}

std::vector<Complex> Transform(const Volume& map, const TransformLattice& lattice) {
  const int size = map.size;
  const int row = lattice.radius[0] + 1;
  const std::vector<float> waves = Waves(map, lattice, 0);
  std::vector<float> transposed(waves.size());
  for (int j = 0; j < 2 * row; ++j) {
    for (int i = 0; i < size; ++i) transposed[i * 2 * row + j] = waves[j * size + i];
  }
  std::vector<Complex> values(int64_t{size} * size * row);
  Multiply(size * size, 2 * row, size, map.values.data(), transposed.data(),
           reinterpret_cast<float*>(values.data()));
  values = TransformAxis(values, Waves(map, lattice, 1), size, size, row);
  return TransformAxis(values, Waves(map, lattice, 2), 1, size, row * (2 * lattice.radius[1] + 1));
}

}  // namespace thaw
