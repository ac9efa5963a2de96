#include "worker/imaging/frequency_lattice.h"

#include <algorithm>
#include <cmath>

namespace thaw {
namespace {

// The lattice's two axes have the same step, and `cosine` is that of the angle between them.
FrequencyLattice MakeLattice(double period_angstrom, double band_per_angstrom, double cosine) {
  using Point = FrequencyLattice::Point;
  const double sine = std::sqrt(1 - cosine * cosine);
  const double step = 1 / (period_angstrom * sine);
  // A band that is a whole number of steps includes that ring, whatever the rounding.
  const double reach = band_per_angstrom / step + 1e-6;
  const auto length2 = [&](const Point& p) {
    return p.x * p.x + p.y * p.y + 2 * cosine * p.x * p.y;
  };
  FrequencyLattice lattice{period_angstrom};
  const int largest = reach / sine;
  for (int y = 0; y <= largest; ++y) {
    for (int x = y == 0 ? 0 : -largest; x <= largest; ++x) {
      if (length2({x, y}) <= reach * reach) lattice.points.push_back({x, y});
    }
  }
  std::stable_sort(lattice.points.begin(), lattice.points.end(),
                   [&](const Point& a, const Point& b) { return length2(a) < length2(b); });
  for (const auto [x, y] : lattice.points) {
    lattice.frequencies.x.push_back((x + cosine * y) * step);
    lattice.frequencies.y.push_back(sine * y * step);
    // Every point but the origin also stands for its mirror image.
    lattice.frequencies.area.push_back((x == 0 && y == 0 ? 1 : 2) * sine * step * step);
  }
  FillLastChunk(lattice.frequencies);
  return lattice;
}

}  // namespace

FrequencyLattice FrequencyLattice::Square(double box_angstrom, double band_per_angstrom) {
  return MakeLattice(box_angstrom, band_per_angstrom, 0);
}

FrequencyLattice FrequencyLattice::Hexagonal(double diameter_angstrom, double band_per_angstrom) {
  return MakeLattice(diameter_angstrom, band_per_angstrom, 0.5);
}

double FrequencyLattice::Magnitude(int point) const {
  return std::hypot(frequencies.x[point], frequencies.y[point]);
}

int FrequencyLattice::ChunksFor(double band_per_angstrom) const {
  return ChunksCovering(frequencies.x, frequencies.y, band_per_angstrom);
}

void FillLastChunk(Frequencies& frequencies) {
  const size_t size = (frequencies.x.size() + kChunk - 1) / kChunk * kChunk;
  frequencies.x.resize(size, float{frequencies.x.back()});
  frequencies.y.resize(size, float{frequencies.y.back()});
  frequencies.area.resize(size);
}

}  // namespace thaw
