#pragma once

// What the likelihood is computed from, free of any file format.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/physics/ctf.h"
#include "worker/physics/orientation_prior.h"
#include "worker/physics/volume.h"

namespace thaw::likelihood {

// A Gaussian prior on the mean defocus, centred on each particle's own value.
struct DefocusPrior {
  double sigma_angstrom = 0;
};

struct Settings {
  int box_pixels = 0;
  double pixel_angstrom = 0;
  std::string symmetry = "C1";
  // If set, orientations have a prior of this width around each particle's pose, and shifts are
  // centred on its origin.
  std::optional<double> local_sigma_degrees;
  // If set, defocus is integrated over.
  std::optional<DefocusPrior> defocus;
  // If set, replaces the learned band limit.
  std::optional<double> band_limit_angstrom;
  // The group under which the table's poses are in doubt, beside what the images show.
  std::string pseudo_symmetry = "C1";
  // Whether calibration fits the models to the images, and scores say how well each image fits.
  bool fit_models = false;
  bool measure_misfit = false;
  // Whether to score with BioEM's likelihood: white noise, and flat priors on contrast and offset.
  bool as_bioem = false;
  // Divides the tolerance at which the search stops refining.
  double effort = 1;
  uint64_t seed = 0;
  // How many models and poses to draw from each particle's posterior, up to 24.
  int draws = 0;
  int64_t particle_count = 0;  // Of the whole job.
  // The most memory that transformed models may take at once.
  double template_bytes = 2e9;
};

// Few particles are read one by one, and their errors do not average out. They get the time that a
// few hundred would take.
inline double DefaultEffort(int64_t particles) { return std::clamp(500.0 / particles, 1.0, 32.0); }

// Models are loaded one at a time, since hundreds of maps do not fit in memory. They share one
// frame and one density scale, but may differ in box and voxel size.
struct Models {
  std::vector<std::string> names;  // For messages.
  // Thread-safe.
  std::function<absl::StatusOr<Volume>(int index)> load;
  bool are_maps = false;  // Which, unlike coordinates, may differ in sharpness.
};

struct Particle {
  int64_t row = 0;           // In the input table, from 0. Keys the random draws.
  std::vector<float> image;  // box × box finite values, x fastest.
  Ctf ctf;
  std::optional<Pose> pose;          // Needed for a local search.
  std::vector<AxisMode> axis_modes;  // Up to four.
};

// Receives the share of the work done, from any thread. Returns false to cancel.
using ProgressCallback = std::function<bool(double share)>;

}  // namespace thaw::likelihood
