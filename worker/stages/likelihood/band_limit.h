#pragma once

// Chooses how much detail the likelihood compares.

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/stages/likelihood/model_grids.h"

namespace thaw::likelihood {

// Sums over each shell of the particles' box, estimated from three projections of each model.
struct ModelSpectra {
  std::vector<double> power;
  // Of the difference between consecutive models. For a single model, of its gradient.
  std::vector<double> difference_power;
};

absl::StatusOr<ModelSpectra> MeasureModelSpectra(const Settings& settings, const Models& models,
                                                 const Survey& survey, std::span<const int> listed);

// The shell up to which nearly all the information on which model it is lies. `gain` is the mean
// of CTF² over noise power, by shell.
int InformativeShell(const ModelSpectra& spectra, std::span<const double> gain);

// What one shell adds to the log-likelihood of the particles' best poses.
struct ShellEvidence {
  double gain = 0;
  double variance = 0;
};

// The last shell worth including. Shells lower the likelihood where the images have less than half
// the detail that the models claim, as when atoms meet blurred or filtered images.
int SupportedShell(std::span<const ShellEvidence> shells);

}  // namespace thaw::likelihood
