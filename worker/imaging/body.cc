#include "worker/imaging/body.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "worker/compute/gemm.h"

namespace thaw {
namespace {

using Complex = std::complex<float>;

// Calls visit(row, y, z), with coordinates in voxels from the centre.
template <class Visit>
void ForEachRow(const Volume& map, const Visit& visit, int stride = 1) {
  for (int z = 0; z < map.size; z += stride) {
    for (int y = 0; y < map.size; y += stride) {
      visit(std::span(map.values).subspan((int64_t{z} * map.size + y) * map.size, map.size),
            y - map.size / 2, z - map.size / 2);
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
  const int half = map.size / 2;
  const double start = -half * map.voxel_angstrom - std::array{origin.x, origin.y, origin.z}[axis];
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

// Transforms the slow axis of [size][count] into [2 · radius + 1][stride].
// Frequencies ±j share their two real sums.
void TransformColumns(const Complex* from, const std::vector<float>& waves, int size, int count,
                      int64_t stride, Complex* to) {
  const int radius = waves.size() / size / 2 - 1;
  thread_local std::vector<Complex> sums;
  sums.resize(std::max<size_t>(sums.size(), 2 * (radius + 1) * count));
  Multiply(2 * (radius + 1), 2 * count, size, waves.data(), reinterpret_cast<const float*>(from),
           reinterpret_cast<float*>(sums.data()));
  Complex* zero = to + radius * stride;
  for (int j = 0; j <= radius; ++j) {
    for (int i = 0; i < count; ++i) {
      const Complex even = sums[2 * j * count + i];
      const Complex odd = sums[(2 * j + 1) * count + i];
      zero[j * stride + i] = even + Complex(-odd.imag(), odd.real());
      zero[-j * stride + i] = even - Complex(-odd.imag(), odd.real());
    }
  }
}

}  // namespace

BodyShape MeasureBody(const Volume& map, double neglected_share) {
  const int half = map.size / 2;
  std::vector<float> corners;
  const int stride = 1 + map.size / 32;
  ForEachRow(
      map,
      [&](std::span<const float> row, int y, int z) {
        for (int x = -half; x + half < map.size; x += stride) {
          if (x * x + y * y + z * z > half * half) corners.push_back(row[x + half]);
        }
      },
      stride);
  BodyShape shape{.voxel_angstrom = map.voxel_angstrom, .solvent_level = Median(corners)};
  for (float& value : corners) value = std::abs(value - shape.solvent_level);
  const float four_deviations = 4 * 1.4826F * Median(corners);

  struct Moments {
    std::vector<double> by_radius2;
    double total = 0, x = 0, y = 0, z = 0, radius2 = 0;
  };
  const auto moments_above = [&](float threshold) {
    Moments sums{std::vector<double>(3 * half * half + 1)};
    ForEachRow(map, [&](std::span<const float> row, int y, int z) {
      double total = 0;
      double moment = 0;
      double* by_x2 = &sums.by_radius2[y * y + z * z];
      for (int x = -half; const float value : row) {
        if (const double density = value - shape.solvent_level; std::abs(density) > threshold) {
          by_x2[x * x] += density * density;
          total += density * density;
          moment += density * density * x;
        }
        ++x;
      }
      sums.total += total;
      sums.x += moment;
      sums.y += total * y;
      sums.z += total * z;
    });
    for (size_t radius2 = 0; radius2 < sums.by_radius2.size(); ++radius2) {
      sums.radius2 += sums.by_radius2[radius2] * radius2;
    }
    return sums;
  };
  // Values this far under the peak are rounding, or the far tails of Gaussians.
  float peak = 0;
  ForEachRow(
      map,
      [&](std::span<const float> row, int /*y*/, int /*z*/) {
        for (const float value : row) peak = std::max(peak, std::abs(value - shape.solvent_level));
      },
      stride);
  const float faintest = 1e-5F * peak;
  const Moments all = moments_above(faintest);
  if (all.total == 0) return shape;
  Moments solid = four_deviations > faintest ? moments_above(four_deviations) : all;
  if (solid.total == 0) solid = all;

  const double voxel = map.voxel_angstrom;
  shape.radius_angstrom = voxel * RadiusHolding(all.by_radius2, 1 - neglected_share);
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
  ForEachRow(map, [&](std::span<const float> row, int y, int z) {
    const double chord2 = radius * radius - y * y - z * z;
    if (chord2 < 0) return;
    const int reach = std::min<int>(std::sqrt(chord2), half);
    float* out = &body.values[(int64_t{z + half} * body.size + y + half) * body.size + half];
    for (int x = -reach; x <= std::min(reach, (map.size - 1) / 2); ++x) {
      // Subnormal tails would slow the products a hundredfold.
      const float density = row[x + map.size / 2] - solvent_level;
      out[x] = std::abs(density) < 1e-20F ? 0 : density;
    }
  });
  return body;
}

AlignedVector<Complex> Transform(const Volume& map, const TransformLattice& lattice) {
  const int size = map.size;
  const int row = lattice.radius[0] + 1;
  const std::vector<float> waves = Waves(map, lattice, 0);
  std::vector<float> transposed(waves.size());
  for (int j = 0; j < 2 * row; ++j) {
    for (int i = 0; i < size; ++i) transposed[i * 2 * row + j] = waves[j * size + i];
  }
  const std::vector<float> waves_y = Waves(map, lattice, 1);
  const std::vector<float> waves_z = Waves(map, lattice, 2);
  const int height = 2 * lattice.radius[1] + 1;
  const int64_t slab = int64_t{size} * row;

  // Plane by plane, so that each product stays in the cache.
  std::vector<Complex> plane(slab);
  AlignedVector<Complex> planes(height * slab);  // [ky][z][kx]
  for (int z = 0; z < size; ++z) {
    Multiply(size, 2 * row, size, &map.values[int64_t{z} * size * size], transposed.data(),
             reinterpret_cast<float*>(plane.data()));
    TransformColumns(plane.data(), waves_y, size, row, slab, &planes[z * row]);
  }
  AlignedVector<Complex> values(int64_t{2 * lattice.radius[2] + 1} * height * row);
  for (int y = 0; y < height; ++y) {
    TransformColumns(&planes[y * slab], waves_z, size, row, height * row, &values[y * row]);
  }
  return values;
}

}  // namespace thaw
