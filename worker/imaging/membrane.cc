#include "worker/imaging/membrane.h"

#include <algorithm>

#include "worker/compute/fft.h"
#include "worker/imaging/map_filters.h"
#include "worker/physics/bilayer.h"

namespace thaw {
namespace {

// Blurs away the gaps between helices, which hold no lipid either.
constexpr double kEnvelopeSigmaAngstrom = 4;

}  // namespace

Volume WithoutBilayer(const Volume& map, const Vector3& normal, double offset_angstrom) {
  const int64_t size = FastFftSize(map.size + 6 * kEnvelopeSigmaAngstrom / map.voxel_angstrom);
  const int centre = size / 2, margin = centre - map.size / 2;
  Volume result{static_cast<int>(size), map.voxel_angstrom, std::vector<float>(size * size * size)};
  for (int64_t row = 0; row < map.size * map.size; ++row) {
    const int64_t y = row % map.size + margin, z = row / map.size + margin;
    std::copy_n(&map.values[row * map.size], map.size,
                &result.values[(z * size + y) * size + margin]);
  }
  const Volume envelope = Blurred(result, kEnvelopeSigmaAngstrom);
  const float faintest = 1e-4F * std::ranges::max(envelope.values);
  for (int64_t i = 0; i < std::ssize(result.values); ++i) {
    if (std::abs(envelope.values[i]) < faintest) continue;
    const int x = i % size - centre, y = i / size % size - centre, z = i / size / size - centre;
    const float depth = Dot(normal, Vector3(x, y, z)) * map.voxel_angstrom - offset_angstrom;
    result.values[i] -= envelope.values[i] * BilayerVolts(depth) / kProteinVolts;
  }
  return result;
}

}  // namespace thaw
