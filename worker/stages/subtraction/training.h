#pragma once

// Learns a data set's model from the vesicles of some micrographs.
//
// The mean is their weighted mean, and the priors on shape maximise the marginal likelihood. What
// aligned vesicles leave unexplained forms a radius × angle × vesicle array. Its higher-order SVD
// gives radial and angular bases, and PCA of the cores gives the components (Jensen, Brandt,
// Shigematsu and Sigworth, J. Struct. Biol. 194:49, 2016).
//
// A protein occupies a short arc, and so is as strong in high angular orders as in low ones. The
// high orders therefore measure the background, protein included, and only what stands above them
// is modelled. The sizes are the smallest that gain, on held-out vesicles, nearly all there is.

#include <span>
#include <vector>

#include "worker/stages/subtraction/canvas.h"

namespace thaw::subtraction {

// What one micrograph has to teach.
struct Lesson {
  struct Example {
    Vesicle vesicle;
    // harmonics × kKnots. Noise has the covariance `gram`, and a departure of the profile from the
    // mean shows as strength · departure · gram.
    Matrix spectrum;
    float strength = 0;
  };

  Matrix mean;
  int exemplary = 0;  // The vesicles behind the mean.
  bool bright = false;
  Matrix gram;  // Summed over the examples; each has trace 1.
  std::vector<Example> examples;
};

// The canvas must be free of the vesicles. Only whole and clean ones become examples.
Lesson LessonOf(Canvas& canvas, std::span<const Vesicle> vesicles);

// The choice of sizes, for the report.
struct HeldOutGain {
  int radial = 0, angular = 0, components = 0;
  // Squared error removed from a held-out vesicle, in units of the background's variance.
  float gain = 0;
};

struct Training {
  VesicleModel model;
  std::vector<HeldOutGain> gains;  // The best for each number of components.
};

// Returns `start` if the lessons hold no vesicle.
Training Train(const VesicleModel& start, std::span<const Lesson> lessons);

}  // namespace thaw::subtraction
