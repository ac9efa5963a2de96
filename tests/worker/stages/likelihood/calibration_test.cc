#include "worker/stages/likelihood/calibration.h"

#include <omp.h>

#include <algorithm>
#include <cmath>

#include "gmock/gmock.h"
#include "tests/support/blob_scene.h"
#include "tests/support/files.h"

namespace thaw::likelihood {
namespace {

using testing::AllOf;
using testing::HasSubstr;

absl::StatusOr<Calibration> Learn(const BlobScene& scene, int count) {
  return Calibrate(scene.settings, scene.Models(), scene.Particles(count),
                   [](double) { return true; });
}

double MeanContrast(const Calibration& calibration) {
  double mean = 0;
  for (const ContrastComponent& part : calibration.contrast) mean += part.weight * part.mean;
  return mean;
}

// With 300 particles, chance moves the lowest shell by 3% and the spread of shifts by 3%.
void ExpectRecovery(const BlobScene& scene) {
  const Calibration learned = Must(Learn(scene, 300));
  const Calibration truth = scene.TrueCalibration();
  EXPECT_EQ(learned.contrast_sign, truth.contrast_sign);

  // Images are normalised with their signal, which scales noise and contrast together.
  const int last = (scene.settings.box_pixels - 1) / 2;
  const double level = learned.noise_spectrum[last - 1] / truth.noise_spectrum[last - 1];
  for (int shell = 1; shell <= last; ++shell) {
    EXPECT_NEAR(learned.noise_spectrum[shell] / (level * truth.noise_spectrum[shell]), 1, 0.12)
        << "shell " << shell;
  }
  EXPECT_NEAR(MeanContrast(learned) / (std::sqrt(level) * MeanContrast(truth)), 1, 0.06);
  EXPECT_NEAR(learned.signal_to_noise[1] / std::abs(scene.signal_to_noise), 1, 0.1);

  const double freedom = learned.shift_degrees_of_freedom;
  EXPECT_NEAR(learned.shift_scale_angstrom * std::sqrt(freedom / (freedom - 2)) /
                  scene.shift_sigma_angstrom,
              1, 0.12);
}

TEST(Calibration, RecoversBrightParticlesInWhiteNoise) { ExpectRecovery({}); }

TEST(Calibration, RecoversDarkScatteredParticlesInColouredNoise) {
  ExpectRecovery({.settings = {.box_pixels = 33, .pixel_angstrom = 4},
                  .signal_to_noise = -12,
                  .shift_sigma_angstrom = 7,
                  .noise_colour = 8});
}

TEST(Calibration, KeepsAGivenBand) {
  BlobScene scene;
  scene.settings.band_limit_angstrom = 13;
  EXPECT_DOUBLE_EQ(Must(Learn(scene, 24)).band_limit_angstrom, 13);
}

TEST(Calibration, ThreadsChangeNoBit) {
  const int threads = omp_get_max_threads();
  omp_set_num_threads(1);
  const Calibration one = Must(Learn({}, 40));
  omp_set_num_threads(2);
  const Calibration two = Must(Learn({}, 40));
  omp_set_num_threads(threads);
  EXPECT_EQ(one.noise_spectrum, two.noise_spectrum);
  EXPECT_EQ(one.signal_to_noise, two.signal_to_noise);
  EXPECT_EQ(MeanContrast(one), MeanContrast(two));
  EXPECT_EQ(one.shift_scale_angstrom, two.shift_scale_angstrom);
  EXPECT_EQ(one.band_limit_angstrom, two.band_limit_angstrom);
}

TEST(Calibration, RefusesAModelWithoutTheStatedSymmetry) {
  BlobScene scene;
  scene.settings.symmetry = "C4";
  scene.molecules = {Blobby::WithArm(0).WithFold(4), Blobby::WithArm(0).WithFold(2)};
  EXPECT_THAT(Refusal(Learn(scene, 4)), AllOf(HasSubstr("model1"), HasSubstr("C4 symmetry")));
}

TEST(Calibration, RefusesAnEmptyModel) {
  BlobScene scene;
  scene.molecules[2].centres_angstrom.clear();
  EXPECT_THAT(Refusal(Learn(scene, 4)), AllOf(HasSubstr("model2"), HasSubstr("no density")));
}

TEST(Calibration, RefusesAModelLargerThanTheBox) {
  EXPECT_THAT(Refusal(Learn({.settings = {.box_pixels = 24, .pixel_angstrom = 1.5}}, 4)),
              AllOf(HasSubstr("model0"), HasSubstr("larger than the particles' box")));
}

TEST(Calibration, RefusesBlankImages) {
  const BlobScene scene;
  std::vector<Particle> particles = scene.Particles(3);
  for (Particle& particle : particles) std::ranges::fill(particle.image, 1);
  EXPECT_THAT(
      Refusal(Calibrate(scene.settings, scene.Models(), particles, [](double) { return true; })),
      HasSubstr("blank"));
}

// Widening Gaussian blobs from σ₀ to σ is a B-factor of 8π² (σ² − σ₀²).
TEST(Calibration, FindsTheBFactorOfTheSharpestModel) {
  const BlobScene scene{.settings = {.box_pixels = 32, .pixel_angstrom = 3}, .signal_to_noise = 25};
  const std::vector<Particle> particles = scene.Particles(100);
  const auto b_factor = [&](const BlobScene& modelled) {
    return Must(
               Calibrate(scene.settings, modelled.Models(), particles, [](double) { return true; }))
        .b_factor_angstrom2;
  };
  EXPECT_EQ(b_factor(scene), 0);
  BlobScene sharp = scene;
  for (Blobby& molecule : sharp.molecules) molecule.sigma_angstrom = 2.5;
  const double expected = 8 * kPi * kPi * (3.5 * 3.5 - 2.5 * 2.5);
  EXPECT_NEAR(b_factor(sharp), expected, 0.15 * expected);
  // Models that fit as they are must not hide that others are too sharp.
  sharp.molecules.insert(sharp.molecules.end(), scene.molecules.begin(), scene.molecules.end());
  EXPECT_NEAR(b_factor(sharp), expected, 0.15 * expected);
}

TEST(Calibration, LowersTheBandWhenTheParticlesLackTheModelsDetail) {
  BlobScene scene{.settings = {.box_pixels = 32, .pixel_angstrom = 3}, .signal_to_noise = 20};
  for (Blobby& molecule : scene.molecules) molecule.sigma_angstrom = 2.2;
  EXPECT_LT(Must(Learn(scene, 200)).band_limit_angstrom, 9);
  scene.signal_cutoff_angstrom = 14;
  EXPECT_NEAR(Must(Learn(scene, 200)).band_limit_angstrom, 14, 2.5);  // One shell.
}

}  // namespace
}  // namespace thaw::likelihood
