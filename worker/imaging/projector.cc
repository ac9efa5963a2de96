#include "worker/imaging/projector.h"

#include <algorithm>
#include <cmath>

#include "worker/compute/cpu/slices.h"
#include "worker/imaging/matched_filter.h"

namespace thaw {
namespace {

// In cycles per diameter of the body, and in diameters.
constexpr double kInnerBand = 12;
constexpr double kInnerPeriod = 3;
constexpr double kOuterPeriod = 1.75;
// Sampling this much finer, interpolation errs about as much as sixteen-bit rounding does.
constexpr double kLargestRefinement = 2.5;

int64_t VoxelCount(const FourierGrid& grid) {
  return grid.Index(grid.radius, grid.radius, grid.radius) + 1;
}

double BytesOf(const std::vector<FourierGrid>& grids) {
  double bytes = 0;
  for (const FourierGrid& grid : grids) bytes += VoxelCount(grid) * sizeof(FourierGrid::Voxel);
  return bytes;
}

// The grids without their voxels.
std::vector<FourierGrid> PlanGrids(const Projector::Extent& extent) {
  const double diameter = 2 * extent.radius_angstrom;
  const double band = CroppedBand(extent.band_per_angstrom, diameter);
  const double inner_band = kInnerBand / diameter;
  const auto plan = [&](double refinement) {
    const auto grid = [&](double diameters, double reach) {
      const double period = refinement * diameters * diameter;
      return FourierGrid{.period_angstrom = static_cast<float>(period),
                         .radius = static_cast<int>(reach * period) + 2};
    };
    std::vector grids = {grid(kInnerPeriod, std::min(inner_band, band))};
    if (band > inner_band) grids.push_back(grid(kOuterPeriod, band));
    return grids;
  };
  return plan(
      std::clamp(std::cbrt(extent.spare_bytes / BytesOf(plan(1))), 1.0, kLargestRefinement));
}

// Values nearer the origin than `from_voxels` do not set the scale, and are clipped.
void Quantise(const AlignedVector<std::complex<float>>& values, double from_voxels, int lane,
              FourierGrid& grid) {
  const auto for_each_voxel = [&](double inner, const auto& visit) {
    const int outer = grid.radius + 1;
    for (int z = -grid.radius; z <= grid.radius; ++z) {
      for (int y = -grid.radius; y <= grid.radius; ++y) {
        const auto half_chord = [&](double radius) {
          return static_cast<int>(std::sqrt(std::max(0.0, radius * radius - y * y - z * z)));
        };
        const int64_t start = grid.Index(0, y, z);
        const int end = std::min(half_chord(outer + 1), outer);
        for (int x = half_chord(inner); x < end; ++x) visit(start + x);
      }
    }
  };
  float largest = 1e-30F;
  for_each_voxel(from_voxels, [&](int64_t index) {
    largest = std::max({largest, std::abs(values[index].real()), std::abs(values[index].imag())});
  });
  grid.unit[lane] = largest / FourierGrid::kLargestValue;
  const auto counts = [&, per_unit = 1 / grid.unit[lane]](float value) {
    return static_cast<int16_t>(std::lrint(std::clamp(value, -largest, largest) * per_unit));
  };
  for_each_voxel(0, [&](int64_t index) {
    grid.voxels[index][2 * lane] = counts(values[index].real());
    grid.voxels[index][2 * lane + 1] = counts(values[index].imag());
  });
}

}  // namespace

Projector::Projector(const Extent& extent) : grids_(PlanGrids(extent)) {
  for (FourierGrid& grid : grids_) grid.voxels.resize(VoxelCount(grid));
}

double Projector::Bytes(const Extent& extent) { return BytesOf(PlanGrids(extent)); }

void Projector::SetModel(int lane, const Volume& body, const Vector3& origin_angstrom) {
  SetModel(lane, origin_angstrom,
           [&](const TransformLattice& lattice) { return Transform(body, lattice); });
}

void Projector::SetModel(int lane, const Vector3& origin_angstrom, Transformer transform) {
  // A chunk that ends beyond one grid starts no lower than half its reach.
  double from_per_angstrom = 0;
  for (FourierGrid& grid : grids_) {
    const TransformLattice lattice{.period_angstrom = grid.period_angstrom,
                                   .radius = {grid.radius, grid.radius, grid.radius},
                                   .origin_angstrom = origin_angstrom,
                                   .for_interpolation = true};
    Quantise(transform(lattice),
             from_per_angstrom * grid.period_angstrom - 2 * (from_per_angstrom > 0), lane, grid);
    from_per_angstrom = grid.Reach() / 2;
  }
}

SliceValues Projector::Cut(const Frequencies& frequencies, int chunks,
                           const Rotation& rotation) const {
  SliceValues values{AlignedVector<Lanes>(chunks * kChunk), AlignedVector<Lanes>(chunks * kChunk)};
  for (int chunk = 0; chunk < chunks; ++chunk) {
    cpu::CutSlice(GridFor(grids_, frequencies.x, frequencies.y, chunk), frequencies, chunk,
                  rotation, std::span<Lanes, kChunk>(&values.real[chunk * kChunk], kChunk),
                  std::span<Lanes, kChunk>(&values.imaginary[chunk * kChunk], kChunk));
  }
  return values;
}

}  // namespace thaw
