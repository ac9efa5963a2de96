#pragma once

// The model that all directions share. A particle at t, in up to two dimensions, shows
//
//   a · ctf · slice(Σⱼ φⱼ(t) · mapⱼ) + noise,
//
// with contrast a ~ N(1, σ²), or else it is junk. The φ are t and sine waves between −1 and 1, and
// go on as straight lines beyond; polynomials would curl at the ends, and crowd particles there. t
// is kept in proportion to the length of the path that the molecule takes through the space of
// maps, with the 1st and 99th percentiles of the particles at ∓1. So a part that turns evenly moves
// evenly in t, whatever the view. Each half set is scored by the maps of the other, so that no
// noise is matched to itself.

#include <array>
#include <span>
#include <vector>

#include "worker/compute/volume_fft.h"
#include "worker/stages/pack.h"
#include "worker/stages/subspace/algebra.h"

namespace thaw::manifold {

inline constexpr int kMostMaps = 15;
using Point = std::array<double, 2>;
using Features = std::array<double, kMostMaps>;
using subspace::Matrix;

// The nodes at which t is tried. With no dimension there is one, for a rigid molecule.
struct Lattice {
  static constexpr double kReach = 1.5;
  // The maps that go with each coordinate itself.
  static constexpr std::array kLinearMaps = {1, 4};

  int side() const { return dimensions == 0 ? 1 : dimensions == 1 ? 81 : 25; }
  int nodes() const { return dimensions == 2 ? side() * side() : side(); }
  int maps() const { return dimensions == 0 ? 1 : dimensions == 1 || coarse != 0 ? 7 : kMostMaps; }
  // The slicer's: the maps, then zeros, and last a probe of the coverage (pass.cc).
  int columns() const { return maps() < 8 ? 8 : 16; }
  // Floats in a particle's products or moments.
  int record_size() const { return (columns() + 1) * columns(); }
  double step() const { return 2 * kReach / (side() - 1); }
  int Along(int axis, int node) const { return axis == 0 ? node % side() : node / side(); }
  Point At(int node) const;

  // The smoothest first, and zeros beyond the maps.
  Features FeaturesAt(const Point& point) const;
  Features Slope(const Point& point, int axis) const;

  int dimensions = 0;
  int coarse = 0;  // Two dimensions then have only the smoothest maps, at half the cost.
};

// How the particles differ, other than in t. The misfit is the residual's power over the noise's.
struct Population {
  double contrast_variance = 0.09;
  double junk_share = 0;
  double misfit = 1, misfit_deviation = 1;
};

using Maps = std::vector<VolumeSpectrum>;  // On the setting's grid.

struct Model {
  Lattice lattice;
  std::vector<Maps> halves;   // Each fitted to one half set.
  std::vector<double> prior;  // By node.
  std::vector<double> noise;  // By shell.
  Population population;
  // For each coordinate: how its maps correlate between the halves, and the variance that it adds
  // to an image, in units of the noise's along any one direction.
  std::array<double, 2> correlations{}, signals{};
  // The share of the second coordinate's map that the first's cannot make.
  double novelty = 0;
};
THAW_FIELDS(Model, lattice, halves, prior, noise, population, correlations, signals, novelty)

// The maps times a matrix, which has a row for each.
Maps Mixed(const Maps& maps, const Matrix& mixing);

// Of a positive definite matrix.
Matrix Inverted(const Matrix& matrix);

// Restores the scale of t that is described above, on a lattice of these many dimensions, which may
// be fewer than before. `metric` holds the inner products of the maps.
void Rescale(const Matrix& metric, int dimensions, Model& model);

}  // namespace thaw::manifold
