#pragma once

// Where the pose search stops. At effort 1 a particle's posterior over models lies about 0.01 nat
// (Kullback–Leibler) from the converged one; every tolerance tightens as the effort grows.

#include <algorithm>
#include <cmath>

#include "worker/physics/host_device.h"

namespace thaw::search {

struct Tolerances {
  explicit Tolerances(double effort) : effort(effort) {}

  // For a repeat: the same lattices, with less of their mass left to settle.
  THAW_HOST_DEVICE void Tighten(float factor) {
    settled_share /= factor;
    smallest_share /= factor;
    smallest_first_share /= factor;
    step_budget *= factor;
    --repeats;
  }

  // Cells that settle before they have a model make poor draws, so few may.
  void SuitDrawing() {
    smallest_first_share = std::min(smallest_first_share, 2e-4F);
    repeats = 0;
  }

  double effort;

  // Scales the final spacings. Trapezoid errors fall so fast that a little is enough.
  float spacing_factor = std::pow(effort, -0.08);
  // A peak is resolved when the lattice's step is this many of its deviations. Shifts need no new
  // slices, so their error, exp(−2π²/d²) for a step d of up to 3, is made to fall as 1 / effort.
  float deviations_per_turn = 2.4 * spacing_factor;
  float deviations_per_shift =
      2.2 * (effort > 1 ? 1 / std::sqrt(1 + 0.45 * std::log(effort)) : spacing_factor);

  // Until the last lattice is laid, the search is guided by at most this share of the frequencies.
  float guiding_share = std::clamp(0.3 * effort, 0.3, 1.0);

  // The share of the mass that one step may settle near a peak.
  float settled_share = 0.03 / effort;
  // Where the posterior is diffuse, detail averages out, and a view under this share settles. It is
  // for one chunk of work and grows with the root of the work.
  float smallest_share = 4e-3 / effort;
  // The same for resolving a group's mean into its models, which costs little.
  float smallest_first_share = 1e-3 / effort;
  // What settles there is scored for each model on this many orientations, times its share.
  float settled_samples = 200 * std::min(effort, 8.0);
  // A cell costs this much beside its view, so it is kept at that much smaller a share.
  float cell_cost = 0.07 / std::sqrt(std::max(effort, 1.0));
  // What one step may spend, in views times chunks.
  float step_budget = 4e4 * effort;
  // The nats by which a cell's centre is taken to miss its peak, over the mean miss. At a third of
  // this, peaks are lost.
  float margin_factor = 1.1 + 0.2 * std::log(std::max(effort, 1.0));

  // Bounds the memory of a frontier, at 200 bytes a cell, however flat the posterior.
  float most_cells = 1.5e5 * std::max(effort, 1.0);

  // Cells within this many nats of a peak on the last lattice must have their neighbours…
  float peak_depth = std::max(0.0, 2 + 0.8 * std::log(effort));
  // … as must those within this many once all the detail is in, if it is positive…
  float final_depth = peak_depth - 2.5;
  // … unless their share is smaller than this.
  float leading_share = 0.015 / effort;

  // A model this far behind the best counts for half, and none for less than `least_importance`.
  float half_importance_nats = 4;
  float least_importance = 0.1;

  // When detail refutes a model, cells that settled without it count for too much. If they hold
  // this share of a model whose total fell by this much, the search is repeated more tightly.
  float suspect_share = 0.005 + 0.235 / effort;
  float suspect_fall_nats = 0.1 + 5.6 / effort;
  float largest_tightening = 2 + 3 * effort;
  int repeats = 1;

  // The share of a model's squared density that may lie outside the sphere that is kept.
  float neglected_density = 1e-4 / std::pow(std::max(effort, 1.0), 2);
  // Small models can afford finer Fourier grids, up to this much memory for sixteen.
  float spare_grid_bytes = 6e6 * effort;
  // Widens the disc to which images are cropped.
  float window_factor = std::pow(std::max(effort, 1.0), 0.08);

  // The share of the prior on shifts that lies beyond the search.
  float shift_tail = 2e-3 / std::max(effort, 1.0);
};

}  // namespace thaw::search
