#pragma once

// Peaks of a density ρ = exp(−G), and the paths through it that minimise ∫ ds / ρ.

#include <span>
#include <vector>

#include "worker/stages/landscape/grid.h"

namespace thaw::landscape {

struct Peak {
  int cell = 0;
  double share = 0;  // Of the particles: those in the cells from which it is uphill.
};

// The peaks that stand well above both the noise and the pass to any higher one, and that hold some
// of the particles, most populous first. There is at least one.
std::vector<Peak> FindPeaks(const Grid& grid, std::span<const float> shares, double noise_kt,
                            double least_prominence_kt = 0.6);

// Solves the eikonal equation |∇u| = 1 / ρ from one start, by fast marching.
class PathFinder {
 public:
  // The grid and the free energy G, in kT, must outlive this.
  PathFinder(const Grid& grid, std::span<const float> energy, const Place& start);

  // ∫ ds / ρ from the start.
  double Cost(const Place& end) const { return costs_[grid_.CellOf(grid_.Clamped(end))]; }
  // Descends u from cell to cell, then lets the line settle on the ridge between the cells. The
  // frames are evenly spaced from the start to the end.
  std::vector<Place> PathTo(const Place& end, int frames) const;

 private:
  double Arrival(int cell) const;
  std::vector<Place> Descend(const Place& end) const;
  void Relax(std::vector<Place>& line) const;

  const Grid& grid_;
  std::span<const float> energy_;
  Place start_;
  std::vector<int> strides_;
  std::vector<double> costs_;  // u, in the cells that are settled.
};

}  // namespace thaw::landscape
