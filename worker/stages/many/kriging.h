#pragma once

// Likelihoods of many models from those of a few landmarks.
//
// At one pose, an image's log-likelihood is linear in the model's density, so between two models
// that differ by a share d² of their power it differs with the variance z² d², where z is the
// particle's signal over noise. The integral over poses also couples the models' motions, and that
// is allowed for by taking it to be a Gaussian process with the variance z² (1 − exp(−d²)). Each
// model gets the weights on its nearest landmarks that leave the least variance, z² r (ordinary
// kriging), and that tells which particles need the model searched after all.

#include <array>
#include <span>
#include <vector>

#include "worker/stages/many/points.h"

namespace thaw::many {

// In multiples of `group`, until they span the models or number `most`. Points have unit length.
std::vector<int> ChooseLandmarks(const Points& points, int group, int most);

struct Stencil {
  static constexpr int kSize = 24;

  double Apply(std::span<const double> landmark_logs) const;

  std::array<int, kSize> landmarks{};  // Places in their list.
  std::array<float, kSize> weights{};
  double residual = 0;  // r.
};

// Thread-safe.
class Kriging {
 public:
  // There are more landmarks than a stencil holds.
  Kriging(const Points& points, std::span<const int> landmarks);

  // One particle's log-likelihood for every model, and the variance of its error.
  void Predict(std::span<const double> landmark_logs, std::span<double> logs,
               std::span<double> variances) const;

 private:
  double SquaredSignal(std::span<const double> landmark_logs) const;

  std::vector<int> landmarks_;
  std::vector<Stencil> stencils_;  // A landmark's own is made of the others.
};

}  // namespace thaw::many
