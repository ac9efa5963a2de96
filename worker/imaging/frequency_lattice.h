#pragma once

#include <vector>

#include "worker/compute/lanes.h"

namespace thaw {

// One of each pair ±k of a square lattice, up to a band, in ascending order of magnitude.
struct FrequencyLattice {
  struct Point {
    int x = 0;
    int y = 0;  // Never negative.
  };

  FrequencyLattice(double period_angstrom, double band_per_angstrom);

  int chunks() const { return frequencies.chunks(); }
  // The number of chunks, at least one, that comes nearest to a band; and the reverse.
  int ChunksFor(double band_per_angstrom) const;
  double BandOf(int chunks) const;

  double period_angstrom;
  int radius;  // No point has a larger coordinate.
  std::vector<Point> points;
  Frequencies frequencies;  // The points in 1/Å; the last one repeats to fill its chunk.
};

// Pads both coordinates to whole chunks by repeating the last frequency.
void FillLastChunk(Frequencies& frequencies);

}  // namespace thaw
