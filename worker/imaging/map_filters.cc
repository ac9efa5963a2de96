#include "worker/imaging/map_filters.h"

#include <algorithm>

namespace thaw {
namespace {

// Calls visit(index, distance from the centre in voxels).
void ForEachByRadius(int size, const auto& visit) {
  const int centre = size / 2;
  int64_t index = 0;
  for (int z = -centre; z < size - centre; ++z) {
    for (int y = -centre; y < size - centre; ++y) {
      for (int x = -centre; x < size - centre; ++x) {
        visit(index++, std::sqrt(static_cast<float>(x * x + y * y + z * z)));
      }
    }
  }
}

// The mean over the outermost part of the inscribed sphere.
double RimLevel(const Volume& map) {
  double sum = 0;
  int64_t count = 0;
  ForEachByRadius(map.size, [&](int64_t index, float radius) {
    if (radius < 0.4 * map.size || radius > 0.5 * map.size) return;
    sum += map.values[index];
    ++count;
  });
  return sum / count;
}

}  // namespace

std::vector<double> ShellProducts(const SliceGrid& grid, const VolumeSpectrum& a,
                                  const VolumeSpectrum& b, int last) {
  std::vector<double> products(last + 1);
  ForEachVoxel(grid, last + 0.499, [&](int index, int x, int y, int z) {
    const double product =
        double{a[index].real()} * b[index].real() + double{a[index].imag()} * b[index].imag();
    products[std::min(last, ShellOf(grid, x, y, z))] += z > 0 ? 2 * product : product;
  });
  return products;
}

std::vector<double> ShellCorrelation(const Volume& a, const Volume& b) {
  const int last = a.size / 2;
  const VolumeFft fft(a.size, last);
  const VolumeSpectrum first = fft.Forward(a.values);
  const VolumeSpectrum second = fft.Forward(b.values);
  std::vector<double> correlation = ShellProducts(fft.grid(), first, second, last);
  const std::vector<double> first_power = ShellProducts(fft.grid(), first, first, last);
  const std::vector<double> second_power = ShellProducts(fft.grid(), second, second, last);
  for (int shell = 0; shell <= last; ++shell) {
    const double norm = std::sqrt(first_power[shell] * second_power[shell]);
    correlation[shell] = norm > 0 ? correlation[shell] / norm : 0;
  }
  return correlation;
}

Volume Resampled(const Volume& map, int size) {
  if (size == map.size) return map;
  const int radius = (std::min(size, map.size) - 1) / 2;
  return {size, map.voxel_angstrom * map.size / size,
          VolumeFft(size, radius).Inverse(VolumeFft(map.size, radius).Forward(map.values))};
}

Volume FilteredByShell(const Volume& map, const std::vector<float>& gains) {
  const int last = std::ssize(gains) - 1;
  const VolumeFft fft(map.size, last);
  VolumeSpectrum spectrum = fft.Forward(map.values);
  ForEachVoxel(fft.grid(), 2 * last, [&](int index, int x, int y, int z) {
    const int shell = ShellOf(fft.grid(), x, y, z);
    spectrum[index] *= shell <= last ? gains[shell] : 0;
  });
  return {map.size, map.voxel_angstrom, fft.Inverse(spectrum)};
}

Volume Blurred(const Volume& map, double sigma_angstrom) {
  const double rate = 2 * std::pow(kPi * sigma_angstrom / (map.size * map.voxel_angstrom), 2);
  const int radius = std::min(map.size / 2.0, std::sqrt(12 / rate) + 1);  // To e⁻¹².
  std::vector<float> fall(radius + 1);
  for (int k = 0; k <= radius; ++k) fall[k] = std::exp(-rate * k * k);
  const VolumeFft fft(map.size, radius);
  VolumeSpectrum spectrum = fft.Forward(map.values);
  ForEachVoxel(fft.grid(), 2 * radius, [&](int index, int x, int y, int z) {
    spectrum[index] *= fall[std::abs(x)] * fall[std::abs(y)] * fall[z];
  });
  return {map.size, map.voxel_angstrom, fft.Inverse(spectrum)};
}

Volume SphereMask(int size, double voxel_angstrom) {
  Volume mask{size, voxel_angstrom, std::vector<float>(int64_t{size} * size * size)};
  constexpr float kEdgeVoxels = 3;
  ForEachByRadius(size, [&](int64_t index, float radius) {
    const float inside = 1 + (size / 2.0F - radius) / kEdgeVoxels;
    mask.values[index] = inside >= 1 ? 1 : inside <= 0 ? 0 : (1 - std::cos(kPi * inside)) / 2;
  });
  return mask;
}

Volume SolventMask(const Volume& map) {
  // Parts that move are faint in a consensus map, or beside it: hence a low level and wide margin.
  constexpr double kLevel = 0.08;  // Of the peak.
  constexpr double kNoiseLevels = 4;
  constexpr double kMarginLevel = 0.03;  // A blurred edge falls to this at about 1.9 sigmas.
  const double box_angstrom = map.size * map.voxel_angstrom;
  const double sigma_angstrom = std::max(box_angstrom / 40, map.voxel_angstrom);

  Volume mask = Blurred(map, sigma_angstrom / 2);
  const double solvent = RimLevel(mask);
  std::vector<float> deviations;
  ForEachByRadius(map.size, [&](int64_t index, float radius) {
    if (radius < 0.5 * map.size) deviations.push_back(std::abs(mask.values[index] - solvent));
  });
  const auto quantile = [&](double share) {
    const auto place = deviations.begin() + static_cast<int64_t>(share * deviations.size());
    std::ranges::nth_element(deviations, place);
    return *place;
  };
  // A quarter of normal noise lies within 0.32 sigmas, even if half the sphere is protein.
  const double peak = quantile(0.999);
  const double level = std::clamp(kNoiseLevels * quantile(0.25) / 0.32, kLevel * peak, 0.4 * peak);
  for (float& value : mask.values) value = value - solvent > level;

  mask = Blurred(mask, sigma_angstrom);
  for (float& value : mask.values) value = value > kMarginLevel;
  mask = Blurred(mask, sigma_angstrom / 1.5);
  const Volume sphere = SphereMask(map.size, map.voxel_angstrom);
  for (size_t i = 0; i < mask.values.size(); ++i) {
    mask.values[i] = std::clamp(1.5F * mask.values[i] - 0.1F, 0.0F, 1.0F) * sphere.values[i];
  }
  return mask;
}

double Skew(const Volume& map) {
  const double solvent = RimLevel(map);
  double cubes = 0;
  ForEachByRadius(map.size, [&](int64_t index, float radius) {
    const double density = map.values[index] - solvent;
    if (radius < 0.45F * map.size) cubes += density * density * density;
  });
  return cubes;
}

}  // namespace thaw
