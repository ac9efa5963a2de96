#pragma once

// log p(image | model), integrated over orientation, shift and contrast.

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/stages/likelihood/calibration.h"
#include "worker/stages/likelihood/problem.h"

namespace thaw::likelihood {

struct ParticleScore {
  // Per model, in nats, relative to the image being noise alone. All NaN for a blank image.
  std::vector<double> log_likelihood;
  int best_model = 0;
  // The rest describe the best model's most probable pose.
  Pose pose;
  double signal_to_noise = 0;          // Correlation with the template, in noise deviations.
  double defocus_change_angstrom = 0;  // From the particle's own; 0 unless integrated over.
};

// Holds the templates, so build one per job and keep it between shards. Thread-safe.
class Scorer {
 public:
  static absl::StatusOr<std::unique_ptr<Scorer>> Create(const Settings& settings,
                                                        const Calibration& calibration,
                                                        const Models& models);
  virtual ~Scorer() = default;

  // Uses all cores. A particle's score depends neither on their number nor on its batch.
  virtual absl::StatusOr<std::vector<ParticleScore>> Score(
      std::span<const Particle> particles, const ProgressCallback& progress) const = 0;

  // The best model as this particle would show it without noise: box × box, on an arbitrary scale.
  virtual std::vector<float> Render(const Particle& particle, const ParticleScore& score) const = 0;
};

}  // namespace thaw::likelihood
