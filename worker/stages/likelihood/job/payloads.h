#pragma once

// What the likelihood's tasks pass to one another.

#include <cstdint>
#include <string>
#include <vector>

#include "worker/stages/likelihood/calibration.h"
#include "worker/stages/likelihood/job/focus.h"
#include "worker/stages/likelihood/scorer.h"
#include "worker/stages/models/model_set.h"
#include "worker/stages/pack.h"

namespace thaw::likelihood {

// What intake decided.
struct Plan {
  int box_pixels = 0;
  double pixel_angstrom = 0;
  bool table_has_defocus = true;
  bool table_has_poses = false;
  int64_t particle_count = 0;
  models::ModelSet models;
  Focus focus;
  std::vector<int> shard_sizes;
  std::vector<int64_t> pictured_rows;  // For the report; ascending.
  std::vector<std::string> notes;
};

// A particle beside its best projection, both reduced to `size` × `size`.
struct Picture {
  int64_t row = 0;
  int size = 0;
  std::vector<float> image, projection;
};

struct Scores {
  std::vector<int64_t> row_numbers;
  std::vector<ParticleScore> particles;
  std::vector<Picture> pictures;
};

THAW_FIELDS(Plan, box, pixel, has_defocus, has_poses, particles, models, focus, shard_sizes,
            pictured_rows, notes)
THAW_FIELDS(Frames, mirrored, turns)
THAW_FIELDS(ModelFit, scale, origin, solvent, common_power, power_period, background)
THAW_FIELDS(Calibration, noise, sign, contrast, shift_scale, shift_freedom, band_limit, b_factor,
            snr, views, frames, fit, background_share, spacing)
THAW_FIELDS(ParticleScore, log_likelihood, best_model, pose, snr, defocus_change, draws, misfit)
THAW_FIELDS(Picture, row, size, image, projection)
THAW_FIELDS(Scores, row_numbers, particles, pictures)

}  // namespace thaw::likelihood
