#include "worker/imaging/frequency_lattice.h"

#include <algorithm>
#include <cmath>

namespace thaw {

FrequencyLattice::FrequencyLattice(double period_angstrom, double band_per_angstrom)
    : period_angstrom(period_angstrom) {
  // A band that is a whole number of cycles includes that ring, whatever the rounding.
  const double reach = period_angstrom * band_per_angstrom + 1e-6;
  radius = static_cast<int>(reach);
  for (int y = 0; y <= radius; ++y) {
    for (int x = y == 0 ? 0 : -radius; x <= radius; ++x) {
      if (x * x + y * y <= reach * reach) points.push_back({x, y});
    }
  }
  std::stable_sort(points.begin(), points.end(), [](const Point& a, const Point& b) {
    return a.x * a.x + a.y * a.y < b.x * b.x + b.y * b.y;
  });
  for (const Point& point : points) {
    frequencies.x.push_back(point.x / period_angstrom);
    frequencies.y.push_back(point.y / period_angstrom);
  }
  FillLastChunk(frequencies);
}

int FrequencyLattice::ChunksFor(double band_per_angstrom) const {
  if (band_per_angstrom >= BandOf(chunks())) return chunks();
  const double cycles = band_per_angstrom * period_angstrom;
  return std::clamp<int>(std::ceil(kPi / 2 * cycles * cycles / kChunk - 0.25), 1, chunks());
}

double FrequencyLattice::BandOf(int chunks) const {
  return std::hypot(frequencies.x[chunks * kChunk - 1], frequencies.y[chunks * kChunk - 1]);
}

void FillLastChunk(Frequencies& frequencies) {
  const size_t size = (frequencies.x.size() + kChunk - 1) / kChunk * kChunk;
  frequencies.x.resize(size, float{frequencies.x.back()});
  frequencies.y.resize(size, float{frequencies.y.back()});
}

}  // namespace thaw
