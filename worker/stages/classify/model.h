#pragma once

// What the tasks of `thaw classify` pass to one another. Bands are in cycles per box.

#include <vector>

#include "worker/compute/back_projector.h"
#include "worker/stages/alignment/dataset.h"
#include "worker/stages/alignment/noise.h"

namespace thaw::classify {

struct Plan {
  alignment::Layout layout;
  int classes = 0, iterations = 0;
  double radius_boxes = 0;  // Of the mask.
  uint64_t seed = 0;
  alignment::ImagePower power;
  alignment::Seating seating;
};
THAW_FIELDS(Plan, layout, classes, iterations, radius, seed, power, seating)

struct Class {
  std::vector<float> image;  // Spans the box, with Model::size pixels a side.
  double share = 0;
  double resolution_shell = 0;
  // The point of the average that became the image's centre. Only the last classes are moved.
  Vector3 centre_angstrom;
};
THAW_FIELDS(Class, image, share, resolution, centre)

// What an iteration starts from.
struct Model {
  int iteration = 0;  // From 0.
  int size = 0;
  std::vector<Class> classes;
  std::vector<double> noise;  // By shell.
  double shift_sigma_angstrom = 0;
  double search_band = 0;
  int sum_band = 0;
  bool has_new_particles = true;
  std::vector<double> mean_log_evidence;  // Of each earlier iteration.
};
THAW_FIELDS(Model, iteration, size, classes, noise, shift_sigma, search_band, sum_band, has_new,
            evidence)

struct Assignment {
  int32_t number = -1;  // Of the likeliest class; −1 for a blank or unseen image.
  float probability = 0;
  float psi_degrees = 0, origin_x_angstrom = 0, origin_y_angstrom = 0;  // The likeliest.
  float mean_x_angstrom = 0, mean_y_angstrom = 0;  // Where the next search of shifts is centred.
};

struct Shard {
  particles::Batch batch;
  std::vector<alignment::Site> sites;
  std::vector<Assignment> previous;
};
THAW_FIELDS(Shard, batch, sites, previous)

// Sums over particles, weighted by their posteriors.
struct Sums {
  std::vector<GridSums> planes;  // Each class's two halves: see ClassPlane.
  std::vector<double> members;   // By class.
  double particles = 0, log_evidence = 0, shift_squares_angstrom2 = 0;
};
THAW_FIELDS(Sums, planes, members, particles, evidence, shift_squares)

}  // namespace thaw::classify
