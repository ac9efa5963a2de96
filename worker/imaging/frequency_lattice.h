#pragma once

#include <vector>

#include "worker/compute/lanes.h"

namespace thaw {

// One of each pair ±k of a lattice, up to a band, in ascending order of magnitude.
struct FrequencyLattice {
  struct Point {
    int x = 0;
    int y = 0;  // Never negative.
  };

  // The frequencies of a square box; points are in cycles per box.
  static FrequencyLattice Square(double box_angstrom, double band_per_angstrom);
  // The sparsest lattice that describes anything within a disc: 13% fewer points than a square.
  static FrequencyLattice Hexagonal(double diameter_angstrom, double band_per_angstrom);

  int chunks() const { return frequencies.chunks(); }
  double Magnitude(int point) const;
  // The number of chunks, at least one, that about covers a band; and the reverse.
  int ChunksFor(double band_per_angstrom) const;
  double BandOf(int chunks) const { return Magnitude(chunks * kChunk - 1); }

  double period_angstrom = 0;
  std::vector<Point> points;
  Frequencies frequencies;
};

// Pads to whole chunks by repeating the last frequency with no area.
void FillLastChunk(Frequencies& frequencies);

}  // namespace thaw
