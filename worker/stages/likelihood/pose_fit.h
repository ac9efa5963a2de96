#pragma once

// What the particles' poses, drawn from a global search, say about the set as a whole.

#include <optional>
#include <span>
#include <vector>

#include "worker/stages/likelihood/calibration.h"
#include "worker/stages/likelihood/prior_fit.h"

namespace thaw::likelihood {

// A ViewTable, by a kernel whose width is cross-validated. Nothing unless it predicts the particles
// significantly better than the table under which they were drawn.
std::optional<std::vector<float>> FitViews(std::span<const ParticleDraws> particles,
                                           std::span<const float> present,
                                           std::span<const Rotation> group);

struct Centring {
  Vector3 origin_angstrom;
  double deviation_angstrom = 0;  // Of the particles about it, along an axis.
};

// The point of the models on which the particles are centred, if it plainly is not their origin.
std::optional<Centring> FitOrigin(std::span<const ParticleDraws> particles,
                                  std::span<const Rotation> group);

// The turns from the table's orientations to the draws' gather in a cluster for each frame.
Frames FitFrames(std::span<const ParticleDraws> particles, std::span<const Pose> table_poses,
                 std::span<const float> view_prior, std::span<const Rotation> group);

}  // namespace thaw::likelihood
