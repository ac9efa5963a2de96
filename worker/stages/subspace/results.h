#pragma once

// The files, summary and report of `thaw subspace`.

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "worker/stages/stage.h"
#include "worker/stages/subspace/calibration.h"
#include "worker/stages/subspace/embedding.h"
#include "worker/stages/subspace/screen.h"

namespace thaw::subspace {

struct Findings {
  std::string table;
  int dimensions = 0;
  int sign = 1;  // Of protein in the images.
  Volume mean, mask;
  std::vector<double> fsc;
  double threshold = 0;
  Components components;
  Embedding embedding;
  Screening screening;
  std::vector<std::string> labels;  // For the maps.
};

absl::Status WriteResults(Findings findings, TaskContext& context);

}  // namespace thaw::subspace
