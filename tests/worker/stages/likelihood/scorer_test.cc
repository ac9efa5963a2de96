#include "worker/stages/likelihood/scorer.h"

#include <omp.h>

#include <algorithm>
#include <cmath>

#include "hwy/targets.h"
#include "tests/support/blob_scene.h"
#include "tests/support/devices.h"
#include "tests/support/emulated_cuda/memory_limit.h"
#include "tests/support/exhaustive_integral.h"
#include "tests/support/files.h"
#include "worker/physics/rotation_lattice.h"

namespace thaw::likelihood {
namespace {

std::vector<ParticleScore> Score(const BlobScene& scene, std::span<const Particle> particles,
                                 const Device& device = CpuDevice()) {
  const auto scorer =
      Must(Scorer::Create(scene.settings, scene.TrueCalibration(), scene.Models(), device));
  return Must(scorer->Score(particles, [](double) { return true; }));
}

std::vector<std::vector<double>> Matrix(const std::vector<ParticleScore>& scores) {
  std::vector<std::vector<double>> matrix(scores.size());
  std::ranges::transform(scores, matrix.begin(), &ParticleScore::log_likelihood);
  return matrix;
}

TEST(ExhaustiveIntegral, PriorsIntegrateToOneWhenTheImageSaysNothing) {
  BlobScene scene{.signal_to_noise = 1e-3, .band_limit_angstrom = 40};
  scene.settings.defocus = DefocusPrior{1000};
  const ModelTransform model(Must(scene.Models().load(0)), 1 / scene.band_limit_angstrom);
  const ExhaustiveGrid grid{.rotation_degrees = 20, .margin_nats = 0, .coarse_margin_nats = 0};
  const auto integrate = [&] {
    return IntegrateExhaustively(scene.settings, scene.TrueCalibration(), model,
                                 scene.Particles(1)[0], grid)
        .log_likelihood;
  };
  EXPECT_NEAR(integrate(), 0, 0.01);
  scene.settings.local_sigma_degrees = 12;
  EXPECT_NEAR(integrate(), 0, 0.03);
}

TEST(ExhaustiveIntegral, AFinerGridWithWiderMarginsChangesNothing) {
  const BlobScene scene;
  const ModelTransform model(Must(scene.Models().load(1)), 1 / scene.band_limit_angstrom);
  const auto integrate = [&](const ExhaustiveGrid& grid) {
    return IntegrateExhaustively(scene.settings, scene.TrueCalibration(), model,
                                 scene.Particles(1)[0], grid)
        .log_likelihood;
  };
  EXPECT_NEAR(integrate({}),
              integrate({.rotation_degrees = 9, .shift_angstrom = 2, .margin_nats = 12}), 0.02);
}

class ScorerTest : public testing::TestWithParam<NamedDevice> {};
INSTANTIATE_TEST_SUITE_P(Devices, ScorerTest, testing::ValuesIn(AllDevices()),
                         testing::PrintToStringParamName());

TEST_P(ScorerTest, FindsTheModelAndPoseOfClearParticles) {
  const BlobScene scene{.signal_to_noise = 60};
  const std::vector<Particle> particles = scene.Particles(6);
  const std::vector<ParticleScore> scores = Score(scene, particles, *GetParam().device);
  for (size_t i = 0; i < particles.size(); ++i) {
    const Pose& truth = *particles[i].pose;
    EXPECT_EQ(scores[i].best_model, i % 3);
    // Even this signal fixes the turn about the molecule's long axis only to some 3°.
    EXPECT_LT(std::sqrt(SquaredDistance(RotationOf(scores[i].pose), RotationOf(truth))),
              Radians(9));
    EXPECT_NEAR(scores[i].pose.origin_x_angstrom, truth.origin_x_angstrom, 1);
    EXPECT_NEAR(scores[i].pose.origin_y_angstrom, truth.origin_y_angstrom, 1);
  }
}

TEST_P(ScorerTest, DrawsFollowThePriorOnTheAxisWhenTheImageSaysNothing) {
  BlobScene scene{.signal_to_noise = 1e-3};
  scene.settings.draws = 24;
  std::vector<Particle> particles = scene.Particles(2);
  for (Particle& particle : particles) {
    particle.axis_modes = {{1, 60, 170, 15, 20}, {1, 120, 170, 15, 20}};
  }
  int upper = 0, lower = 0;
  for (const ParticleScore& score : Score(scene, particles, *GetParam().device)) {
    EXPECT_NEAR(score.log_likelihood[0], 0, 0.05);
    for (const auto& [model, pose] : score.draws) {
      if (std::abs(std::remainder(pose.psi_degrees - 170, 360)) > 50) continue;
      upper += std::abs(pose.tilt_degrees - 60) < 30;
      lower += std::abs(pose.tilt_degrees - 120) < 30;
    }
  }
  // Of 48 draws, 46% belong in each of those patches.
  EXPECT_NEAR(upper, 22, 7);
  EXPECT_NEAR(lower, 22, 7);
}

TEST_P(ScorerTest, DrawsOfAClearParticleLieAroundItsPose) {
  BlobScene scene{.signal_to_noise = 60};
  scene.settings.draws = 8;
  const std::vector<Particle> particles = scene.Particles(1);
  const std::vector<PoseDraw> draws = Score(scene, particles, *GetParam().device)[0].draws;
  ASSERT_EQ(draws.size(), 8);
  for (const auto& [model, pose] : draws) {
    EXPECT_EQ(model, 0);
    EXPECT_LT(std::sqrt(SquaredDistance(RotationOf(pose), RotationOf(*particles[0].pose))),
              Radians(15));
  }
}

TEST_P(ScorerTest, BioemsLikelihoodIgnoresTheSignOfTheContrast) {
  BlobScene scene{.signal_to_noise = 20};
  scene.settings.as_bioem = true;
  std::vector<Particle> particles(2, scene.Particles(3)[2]);
  for (float& value : particles[1].image) value = 3 - 2 * value;
  const std::vector<ParticleScore> scores = Score(scene, particles, *GetParam().device);
  EXPECT_EQ(scores[0].best_model, 2);
  EXPECT_NEAR(scores[1].log_likelihood[2], scores[0].log_likelihood[2], 0.05);
  EXPECT_NEAR(scores[0].log_likelihood[2], Score(scene, particles)[0].log_likelihood[2], 0.2);
}

TEST_P(ScorerTest, BlankImageHasNoScore) {
  const BlobScene scene;
  std::vector<Particle> particles = scene.Particles(2);
  std::ranges::fill(particles[0].image, 7);
  const std::vector<ParticleScore> scores = Score(scene, particles, *GetParam().device);
  for (const double value : scores[0].log_likelihood) EXPECT_TRUE(std::isnan(value));
  for (const double value : scores[1].log_likelihood) EXPECT_TRUE(std::isfinite(value));
}

TEST_P(ScorerTest, AgreesWithTheCpuInEveryKindOfSearch) {
  BlobScene weak{.settings = {.box_pixels = 27, .pixel_angstrom = 3.7, .effort = 0.3},
                 .signal_to_noise = -6,
                 .astigmatism_angstrom = 4000,
                 .noise_colour = 5};
  BlobScene symmetric{.signal_to_noise = 20};
  for (Blobby& molecule : symmetric.molecules) molecule = molecule.WithFold(4);
  symmetric.settings.symmetry = "C4";
  BlobScene unfocused{.signal_to_noise = 20};
  unfocused.settings.defocus = DefocusPrior{1000};
  unfocused.settings.local_sigma_degrees = 4;
  for (const BlobScene& scene : {weak, symmetric, unfocused}) {
    const std::vector<Particle> particles = scene.Particles(1);
    const auto expected = Matrix(Score(scene, particles))[0];
    const auto found = Matrix(Score(scene, particles, *GetParam().device))[0];
    for (size_t model = 0; model < found.size(); ++model) {
      EXPECT_NEAR(found[model], expected[model], 0.03 + 1e-3 * std::abs(expected[model]));
    }
  }
}

TEST(Scorer, AGpuShortOfMemoryGivesTheSameOrSaysSo) {
  const BlobScene scene{.signal_to_noise = 30};
  const std::vector<Particle> particles = scene.Particles(3);
  const auto expected = Matrix(Score(scene, particles, EmulatedGpu()));
  const auto score_within = [&](int64_t bytes) {
    const auto scorer = Must(
        Scorer::Create(scene.settings, scene.TrueCalibration(), scene.Models(), EmulatedGpu()));
    const emulation::MemoryLimit limit(bytes);
    return scorer->Score(particles, [](double) { return true; });
  };
  EXPECT_EQ(Matrix(Must(score_within(70e6))), expected);  // Room for one team.
  EXPECT_TRUE(absl::IsResourceExhausted(score_within(1e6).status()));
}

TEST(Scorer, ThreadsAndBatchingChangeNoBit) {
  const BlobScene scene = BlobScene::WithModels(19);
  const std::vector<Particle> particles = scene.Particles(12);
  const int threads = omp_get_max_threads();
  omp_set_num_threads(1);
  const auto alone = Matrix(Score(scene, particles));
  omp_set_num_threads(2);
  EXPECT_EQ(Matrix(Score(scene, particles)), alone);
  omp_set_num_threads(threads);

  // Backwards, so that the scorer's caches fill in another order.
  const auto scorer = Must(Scorer::Create(scene.settings, scene.TrueCalibration(), scene.Models()));
  for (int i = particles.size() - 1; i >= 0; --i) {
    const auto scores = Must(scorer->Score({&particles[i], 1}, [](double) { return true; }));
    EXPECT_EQ(scores[0].log_likelihood, alone[i]) << "particle " << i;
  }
}

TEST(Scorer, EveryInstructionSetAgrees) {
  const BlobScene scene = BlobScene::WithModels(19);
  const std::vector<Particle> particles = scene.Particles(4);
  const auto expected = Matrix(Score(scene, particles));
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    // The kernels are built for none of these.
    if ((target & (HWY_SCALAR | HWY_EMU128)) != 0) continue;
    hwy::SetSupportedTargetsForTest(target);
    const auto matrix = Matrix(Score(scene, particles));
    for (size_t i = 0; i < matrix.size(); ++i) {
      for (size_t model = 0; model < matrix[i].size(); ++model) {
        EXPECT_NEAR(matrix[i][model], expected[i][model], 0.01) << hwy::TargetName(target);
      }
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST_P(ScorerTest, StopsWhenCancelled) {
  const BlobScene scene;
  const auto scorer = Must(
      Scorer::Create(scene.settings, scene.TrueCalibration(), scene.Models(), *GetParam().device));
  EXPECT_TRUE(
      absl::IsCancelled(scorer->Score(scene.Particles(4), [](double) { return false; }).status()));
}

}  // namespace
}  // namespace thaw::likelihood
