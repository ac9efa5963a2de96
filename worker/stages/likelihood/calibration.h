#pragma once

// Learns from a subset of the particles everything that the likelihood assumes about the data.

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/physics/priors.h"
#include "worker/stages/likelihood/model_fit.h"
#include "worker/stages/likelihood/problem.h"

namespace thaw::likelihood {

using ::thaw::ContrastComponent;

// How the table's orientations bear on the models. A model's is the table's, with the hand below,
// times one of the turns. There are several if the refinement mixed up mates by symmetry.
struct Frames {
  Pose WithHand(Pose pose) const {
    if (mirrored) pose.tilt_degrees = -pose.tilt_degrees;
    return pose;
  }

  bool mirrored = false;
  std::vector<Rotation> turns;  // Empty if none was found.
};

// Plain data: frozen once per job and sent to every shard.
struct Calibration {
  // Relative noise power in shell s, at s / (box · pixel) per Å. Each image has its own level.
  std::vector<double> noise_spectrum;
  // +1 if particles are bright, −1 if dark.
  int contrast_sign = 1;
  // A Gaussian mixture for the factor from template to image, in units of the image's noise.
  std::vector<ContrastComponent> contrast;
  // The centring error follows an isotropic Student t distribution.
  double shift_scale_angstrom = 0;
  double shift_degrees_of_freedom = 0;
  double band_limit_angstrom = 0;
  // How much blurrier the images are than the sharpest model; it is added to each CTF's own.
  double b_factor_angstrom2 = 0;
  // For the report: the 5%, 50% and 95% points of a particle's matched-filter signal over noise.
  std::vector<double> signal_to_noise;
  std::vector<float> view_prior;  // A ViewTable.
  Frames frames;
  ModelFit fit;
  // For the report: the background's share of the signal's power.
  double background_share = 0;
  std::vector<double> model_spacing;  // See Likeness.
};

// How many particles, drawn at random from the table, Calibrate needs.
int CalibrationSubsetSize(const Settings& settings);
// How many it can use. The rest serve if the job is large or faint, or the models need reshaping.
int LargestCalibrationSubset(const Settings& settings);

// Uses all cores; the result does not depend on their number. kInvalidArgument names a model that
// is empty, larger than the box, or lacks the stated symmetry, before any heavy work.
absl::StatusOr<Calibration> Calibrate(const Settings& settings, const Models& models,
                                      std::span<const Particle> subset,
                                      const ProgressCallback& progress);

}  // namespace thaw::likelihood
