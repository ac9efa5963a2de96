#pragma once

// What the likelihood stage tells the user, in summary.json and in the report.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"
#include "worker/io/report/report.h"
#include "worker/stages/likelihood/job/payloads.h"

namespace thaw::likelihood {

struct Findings {
  Plan plan;
  Settings settings;
  Calibration calibration;
  std::vector<const ParticleScore*> by_row;  // Null for a particle left out.
  std::vector<const ParticleScore*> scored;  // Not empty.
  std::vector<Picture> pictures;

  // How many particles each model fits best.
  std::vector<double> BestModelCounts() const;
};

nlohmann::ordered_json Summary(const Findings& findings);

absl::StatusOr<report::Section> ReportSection(const Findings& findings);

// Bins both images to at most 128 pixels, and smooths the particle so that the eye can find it.
Picture MakePicture(const Particle& particle, std::span<const float> projection, int box_pixels);

}  // namespace thaw::likelihood
