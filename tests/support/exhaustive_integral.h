#pragma once

// The likelihood by brute force, as the judge of the fast search, whose code it does not share.
//
// Y is the image's transform in units of its noise, T the model's on a central slice, and P the
// noise spectrum. Over the box's frequencies with 0 < |k| ≤ band,
//
//   c = Σ Re(Ȳ · CTF · T · exp(2πi k·origin)) / P        N = Σ CTF² |T|² / P
//
// and the likelihood is the mean of exp(a c − a² N / 2) over the priors on contrast a > 0,
// rotation, origin and defocus. It is summed on a uniform grid, always with every frequency. Cells
// near the best are then halved along every axis until the sum stands still; the rest keep their
// values.

#include <optional>
#include <vector>

#include "tests/support/model_transform.h"
#include "worker/stages/likelihood/calibration.h"
#include "worker/stages/likelihood/problem.h"

namespace thaw {

// Restricts origin and defocus to the neighbourhood of a peak, but never the rotation.
struct ExhaustiveRegion {
  double origin_x_angstrom = 0;
  double origin_y_angstrom = 0;
  double shift_reach_angstrom = 0;
  double defocus_change_angstrom = 0;
  double defocus_reach_angstrom = 0;
};

struct ExhaustiveGrid {
  // The first grid's steps.
  double rotation_degrees = 15;
  double shift_angstrom = 3;
  double defocus_angstrom = 1500;
  // A cell is halved if it is within margin + coarse_margin / 4^halvings of the best. The second
  // term allows for a peak that falls between the points of a coarse grid.
  double margin_nats = 8;
  double coarse_margin_nats = 16;
  double tolerance_nats = 0.02;
  // States that a half turn about z leaves the model unchanged, which halves the work.
  bool twofold_about_z = false;
  // Otherwise: all but 10⁻⁵ of each prior, with shifts of at most 0.3 of the box.
  std::optional<ExhaustiveRegion> region;
};

struct ExhaustiveResult {
  double log_likelihood = 0;
  double last_change_nats = 0;
  int halvings = 0;
};

// Runs on the calling thread. It makes no use of the settings' symmetry.
ExhaustiveResult IntegrateExhaustively(const likelihood::Settings& settings,
                                       const likelihood::Calibration& calibration,
                                       const ModelTransform& model,
                                       const likelihood::Particle& particle,
                                       const ExhaustiveGrid& grid);

// What the fast search may err by in a difference between two models.
double AllowedErrorNats(double difference_nats);

}  // namespace thaw
