#include "worker/compute/pose_search.h"

#include <cmath>

#include "proto/status_macros.h"
#include "worker/parity/check.h"
#include "worker/stages/likelihood/scorer.h"

namespace thaw {
namespace {

constexpr int kBox = 23;
constexpr double kPixelAngstrom = 4;
constexpr int kModels = 17;  // One more than a block holds.

// Seven blobs, of which the first moves from model to model.
Volume BlobModel(int model) {
  constexpr int kSize = 16;
  const std::vector<float> centres = TrialValues(21, 11);
  Volume map{kSize, kPixelAngstrom, std::vector<float>(kSize * kSize * kSize)};
  for (size_t i = 0; i < map.values.size(); ++i) {
    for (size_t blob = 0; blob < centres.size(); blob += 3) {
      float distance2 = 0;
      for (size_t axis = 0, rest = i; axis < 3; ++axis, rest /= kSize) {
        const float centre = 3.5F * centres[blob + axis] + (blob + axis == 0 ? 0.1F * model : 0);
        const float apart = rest % kSize - 0.5F * kSize - centre;
        distance2 += apart * apart;
      }
      if (distance2 < 12) map.values[i] += std::exp(-distance2 / 1.6F);
    }
  }
  return map;
}

template <bool kLocal>
absl::StatusOr<Trial> ScoreParticles(const Device& device, int scale) {
  likelihood::Settings settings{
      .box_pixels = kBox, .pixel_angstrom = kPixelAngstrom, .effort = 0.5};
  if (kLocal) settings.local_sigma_degrees = 4;
  const likelihood::Models models{std::vector<std::string>(kLocal ? 2 : kModels), BlobModel};
  constexpr double kContrast = 0.15;
  const likelihood::Calibration calibration{.noise_spectrum = std::vector<double>(kBox / 2 + 1, 1),
                                            .contrast_sign = kLocal ? -1 : 1,
                                            .contrast = {{0.3, 0.7 * kContrast, 0.2 * kContrast},
                                                         {0.4, kContrast, 0.2 * kContrast},
                                                         {0.3, 1.5 * kContrast, 0.3 * kContrast}},
                                            .shift_scale_angstrom = 1.5,
                                            .shift_degrees_of_freedom = 20,
                                            .band_limit_angstrom = 13,
                                            .b_factor_angstrom2 = 20};
  THAW_ASSIGN_OR_RETURN(const auto scorer,
                        likelihood::Scorer::Create(settings, calibration, models, device));

  std::vector<likelihood::Particle> particles(2 * scale);
  for (int row = 0; row < std::ssize(particles); ++row) {
    const std::vector<float> u = TrialValues(5, row);
    const Pose pose{180 * u[0], 90 + 80 * u[1], 180 * u[2], 2 * u[3], 2 * u[4]};
    likelihood::Particle& particle = particles[row];
    particle = {row, TrialValues(kBox * kBox, 100 + row), {20000, 24000, 30}, pose};
    const std::vector<float> signal = scorer->Render(particle, {.best_model = 1, .pose = pose});
    // The noise is uniform, with a deviation of 1/√3.
    const float factor = kContrast * (1 + row % 2) / (std::sqrt(3) * kBox);
    for (size_t i = 0; i < signal.size(); ++i) particle.image[i] += 5 + factor * signal[i];
  }

  const Stopwatch stopwatch;
  THAW_ASSIGN_OR_RETURN(const auto scores, scorer->Score(particles, [](double) { return true; }));
  Trial trial{.work = 1.0 * particles.size(), .seconds = stopwatch.Seconds()};
  for (const likelihood::ParticleScore& score : scores) {
    trial.values.insert(trial.values.end(), score.log_likelihood.begin(),
                        score.log_likelihood.end());
    trial.values.push_back(score.signal_to_noise);
  }
  return trial;
}

}  // namespace

void AddPoseSearchChecks(std::vector<ParityCheck>& checks) {
  // Rounding can tip which cells settle, and so move a likelihood by a few hundredths of a nat.
  checks.push_back({PoseSearch::kName, "all poses", 2e-3, "particles", ScoreParticles<false>});
  checks.push_back({PoseSearch::kName, "near a pose", 2e-3, "particles", ScoreParticles<true>});
}

}  // namespace thaw
