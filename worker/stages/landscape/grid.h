#pragma once

// A grid of up to four dimensions within the space of the coordinates.

#include <array>
#include <span>
#include <vector>

#include "worker/stages/pack.h"

namespace thaw::landscape {

inline constexpr int kGridDimensions = 4;

// A place along the grid's axes, in the coordinates' unit, measured like them from zero. Axes that
// the grid lacks are zero.
using Place = std::array<double, kGridDimensions>;

struct Grid {
  int dimensions() const { return sizes.size(); }
  int cells() const { return Stride(-1); }
  // The last axis runs fastest.
  int Stride(int axis) const;
  int Along(int axis, int cell) const { return cell / Stride(axis) % sizes[axis]; }
  Place PlaceOf(int cell) const;
  Place Project(std::span<const float> point) const;
  // -1 outside.
  int CellOf(const Place& place) const;
  Place Clamped(Place place) const;
  // Multilinear, and constant beyond the outermost cells.
  double Interpolate(std::span<const float> values, const Place& place) const;

  std::vector<std::vector<double>> axes;  // Orthonormal, in the coordinates.
  std::vector<int> sizes;                 // At least 2.
  std::vector<double> first, steps;       // Where cell 0 lies, and the cells' sides.
};
THAW_FIELDS(Grid, axes, sizes, first, steps)

// Convolution with a Gaussian whose axes are the grid's, with nothing outside the grid.
class Blur {
 public:
  Blur(const Grid& grid, const Place& widths);

  // `scratch` is only working space.
  void Apply(std::vector<float>& values, std::vector<float>& scratch) const;

 private:
  std::vector<int> sizes_;
  std::vector<std::vector<float>> matrices_;
};

double Distance(const Place& a, const Place& b);

}  // namespace thaw::landscape
