#pragma once

// log p(image | model), integrated over orientation, shift and contrast.

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/compute/device.h"
#include "worker/stages/likelihood/calibration.h"
#include "worker/stages/likelihood/misfit.h"
#include "worker/stages/likelihood/model_grids.h"

namespace thaw::likelihood {

struct PoseDraw {
  int64_t model = 0;
  Pose pose;
};

struct ParticleScore {
  // Per model, in nats, relative to the image being noise alone. All NaN for a blank image.
  std::vector<double> log_likelihood;
  int best_model = 0;
  // The rest describe the best model's most probable pose.
  Pose pose;
  double signal_to_noise = 0;          // Correlation with the template, in noise deviations.
  double defocus_change_angstrom = 0;  // From the particle's own; 0 unless integrated over.
  // Equally weighted, from the posterior over the models that fit in memory with the best one.
  std::vector<PoseDraw> draws;
  Misfit misfit;  // If the settings ask for it.
};

// Holds the templates, so build one per job and keep it between shards. Thread-safe.
class Scorer {
 public:
  static absl::StatusOr<std::unique_ptr<Scorer>> Create(const Settings& settings,
                                                        const Calibration& calibration,
                                                        const Models& models,
                                                        const Device& device = CpuDevice());

  // Uses the whole device. On the CPU a score depends neither on the cores nor on its batch.
  absl::StatusOr<std::vector<ParticleScore>> Score(std::span<const Particle> particles,
                                                   const ProgressCallback& progress) const;

  // The best model as this particle would show it without noise: box × box, on an arbitrary scale.
  std::vector<float> Render(const Particle& particle, const ParticleScore& score) const;

 private:
  // Some of the models, ready to be searched.
  struct Tile;

  Scorer(Settings settings, Calibration calibration, Models models, Survey survey,
         const Device& device);

  double Band() const { return 1 / calibration_.band_limit_angstrom; }
  absl::StatusOr<std::shared_ptr<const Tile>> BuildTile(std::span<const int> listed) const;
  void MeasureMisfit(const Tile& tile, const search::Query& query, const ParticleIntegral& integral,
                     ParticleScore& score) const;

  Settings settings_;
  Calibration calibration_;
  Models models_;
  Survey survey_;
  const Device& device_;
  ImageFft fft_;
  MisfitMeter meter_;
  std::vector<std::vector<int>> tiles_;
  // Models that all fit in memory are transformed once; others, tile by tile for every batch.
  std::shared_ptr<const Tile> resident_;
};

}  // namespace thaw::likelihood
