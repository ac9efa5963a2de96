#pragma once

// Maps and bead lists come in arbitrary units, but the models of a job share one contrast prior.

#include <span>
#include <vector>

#include "worker/imaging/model_density.h"
#include "worker/physics/volume.h"

namespace thaw::models {

// Of the density ρ averaged over coarse blocks, so that noise and fine detail hardly matter.
struct DensityScale {
  double norm = 0;   // √Σρ²: nearly the same for all conformations of one molecule.
  double level = 0;  // Σρ³ / Σρ²: nearly the same with or without a subunit. Negative if inverted.
  double mass = 0;   // Σρ: the same after blurring or sharpening.
  std::vector<float> blocks;  // ρ itself, on a periodic grid a little wider than the box.
};

DensityScale ScaleOf(const Volume& map, double block_angstrom);
DensityScale ScaleOf(const ScattererModel& model, double block_angstrom);

// What to multiply each model by. Its size is 1 unless all three measures depart plainly from the
// median model's, and it is negative for an inverted model. No norm may be zero.
std::vector<double> CommonScaleFactors(std::span<const DensityScale> scales);

}  // namespace thaw::models
