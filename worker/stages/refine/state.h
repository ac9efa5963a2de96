#pragma once

// What the tasks of `thaw refine` pass to one another. Shells are in cycles per box. Maps are in
// the units of images that have been divided by their noise, and have protein positive.

#include <string>
#include <vector>

#include "worker/stages/alignment/dataset.h"
#include "worker/stages/alignment/noise.h"
#include "worker/stages/reconstruct/volumes.h"

namespace thaw::refine {

struct Plan {
  alignment::Layout layout;
  std::string symmetry;
  std::string reference_name;  // Empty for a start from the vesicles' geometry.
  double shared_shell = 0;     // Up to which the halves are not independent.
  int most_iterations = 0;
  double effort = 0;
  uint64_t seed = 0;
  bool has_twins = false;
  int sign = 0;  // Of protein in the images; 0 until it is known.
  alignment::ImagePower power;
};
THAW_FIELDS(Plan, layout, symmetry, reference_name, shared_shell, most_iterations, effort, seed,
            has_twins, sign, power)

struct Iteration {
  int64_t particles = 0;
  double resolution_shell = 0;  // Within the mask.
  double fsc_area = 0;          // A smoother measure of the same.
};

// What an iteration starts from, beside the references.
struct State {
  int64_t particles = 0;
  int map_size = 0;
  std::vector<double> signal;  // The references' mean power, by shell.
  double search_shell = 0;
  double shift_scale_angstrom = 0;
  alignment::Seating seating;
  double membrane_z_angstrom = 0;  // In the map.
  std::vector<Iteration> history;
};
THAW_FIELDS(State, particles, map_size, signal, search_shell, shift_scale, seating, membrane_z,
            history)

// One particle's posterior.
struct Alignment {
  int64_t row = 0;
  Pose pose;                // The likeliest.
  std::vector<Pose> draws;  // None for a blank image.
  double log_likelihood = 0, signal_to_noise = 0;
  double right_side_out = -1;  // The probability; −1 if it lies on no vesicle.
};
THAW_FIELDS(Alignment, row, pose, draws, log_likelihood, signal_to_noise, right_side_out)
using Alignments = std::vector<Alignment>;

struct Shard {
  particles::Batch batch;
  std::vector<alignment::Site> sites;
};
THAW_FIELDS(Shard, batch, sites)

}  // namespace thaw::refine
