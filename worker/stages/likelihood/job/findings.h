#pragma once

// What the likelihood stage tells the user, in summary.json and in the report.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"
#include "worker/io/particle_table.h"
#include "worker/io/report/handover.h"
#include "worker/stages/likelihood/job/payloads.h"
#include "worker/stages/likelihood/junk.h"

namespace thaw::likelihood {

// The coarse scores' band limit, in Å, over the others'.
inline constexpr double kCoarseBandFactor = 1.6;

struct Findings {
  Plan plan;
  Settings settings;
  Calibration calibration;
  std::vector<const ParticleScore*> by_row;  // Null for a particle left out.
  std::vector<const ParticleScore*> scored;  // Not empty.
  std::vector<Picture> pictures;
  std::vector<const Scores*> coarse;  // Of a sample, without the finer detail.
  std::optional<JunkMixture> junk;
  std::vector<JunkMixture::Verdict> verdicts;  // By row.

  // Fills in the last two, if junk is allowed for.
  void JudgeJunk();

  Volume Background() const;
  // How many particles each model fits best.
  std::vector<double> BestModelCounts() const;
};

nlohmann::ordered_json Summary(const Findings& findings);

absl::StatusOr<report::Section> ReportSection(const Findings& findings);

// What was found out about junk, the models and the views; and those findings that are warnings.
absl::StatusOr<report::Section> FitSection(const Findings& findings);
std::vector<std::string> FitNotes(const Findings& findings);

// Adds what a profile needs beside the matrix.
void HandOver(const Findings& findings, const io::ParticleTable& table, Handover& handover);

// Bins both images to at most 128 pixels, and smooths the particle so that the eye can find it.
Picture MakePicture(const Particle& particle, std::span<const float> projection, int box_pixels);

}  // namespace thaw::likelihood
