#pragma once

// A small particle set with a known answer. Images come from the beads' analytic transform, so they
// share no grid or interpolation with the likelihood.

#include <map>
#include <string>
#include <vector>

#include "worker/physics/pose.h"

namespace thaw {

struct SyntheticSet {
  static constexpr int kBox = 32;
  static constexpr double kPixelAngstrom = 4;

  // counts[m] particles show model m, whose arm has swung by m steps.
  explicit SyntheticSet(const std::vector<int>& counts);

  // particles.star (with the true poses), particles.mrcs, and a bead list for each model name.
  std::map<std::string, std::string> Files() const;

  std::vector<std::string> model_names, bead_lists;
  std::vector<int> models;
  std::vector<Pose> poses;
  std::vector<double> defocus_angstrom;
  std::vector<float> images;
};

}  // namespace thaw
