#pragma once

// The density of atoms or beads, on a grid.

#include <array>
#include <functional>
#include <vector>

#include "worker/physics/volume.h"

namespace thaw {

// A spherically symmetric piece of a model.
struct Scatterer {
  std::array<float, 3> position_angstrom{};
  float weight = 1;
  int shape = 0;  // Into ScattererModel::shapes.
};

struct Shape {
  std::function<double(double k_per_angstrom)> transform;
  double radius_angstrom = 0;  // Beyond which its density is negligible.
};

struct ScattererModel {
  std::vector<Scatterer> scatterers;
  std::vector<Shape> shapes;
};

// Uniform, with unit mass.
Shape SphereShape(double radius_angstrom);

// A density whose Fourier transform, voxel³ · Σ value · exp(−2πi k·r), is the model's at every |k|
// up to 1 / resolution: within 0.3% over 70% of that band, and 1% at its edge. Nothing snaps to a
// voxel. Beyond the band the transform falls smoothly to zero, so that the density stays compact.
// The box is centred on the origin and just holds the model. Thread-safe.
Volume ModelDensity(const ScattererModel& model, double resolution_angstrom);

}  // namespace thaw
