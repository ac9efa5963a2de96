// Faults of real data, each planted in the particles or their models, and found again.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/blob_scene.h"
#include "tests/support/files.h"
#include "worker/imaging/symmetry.h"
#include "worker/physics/rotation_lattice.h"
#include "worker/stages/likelihood/band_limit.h"
#include "worker/stages/likelihood/junk.h"
#include "worker/stages/likelihood/scorer.h"

namespace thaw::likelihood {
namespace {

bool GoOn(double /*share*/) { return true; }

BlobScene ClearScene() {
  return {.settings = {.box_pixels = 32,
                       .pixel_angstrom = 3,
                       .fit_models = true,
                       .measure_misfit = true},
          .signal_to_noise = 25,
          .shift_sigma_angstrom = 1.5};
}

// Replaces each blob's centre.
BlobScene Changed(BlobScene scene, const auto& change) {
  for (Blobby& molecule : scene.molecules) {
    std::ranges::transform(molecule.centres_angstrom, molecule.centres_angstrom.begin(), change);
  }
  return scene;
}

Calibration Learn(const BlobScene& modelled, std::span<const Particle> particles) {
  return Must(Calibrate(modelled.settings, modelled.Models(), particles, GoOn));
}

std::vector<ParticleScore> ScoreWith(const Calibration& calibration, const BlobScene& modelled,
                                     std::span<const Particle> particles) {
  return Must(Must(Scorer::Create(modelled.settings, calibration, modelled.Models()))
                  ->Score(particles, GoOn));
}

double ShareRight(std::span<const ParticleScore> scores) {
  double right = 0;
  for (size_t i = 0; i < scores.size(); ++i)
    right += static_cast<size_t>(scores[i].best_model) == i % 3;
  return right / scores.size();
}

std::vector<Evidence> EvidenceOf(std::span<const ParticleScore> scores) {
  std::vector<Evidence> evidence;
  evidence.reserve(scores.size());
  for (const ParticleScore& score : scores)
    evidence.push_back({score.log_likelihood, score.misfit});
  return evidence;
}

TEST(ModelFit, LeavesRightModelsAloneAndFindsNoJunk) {
  const BlobScene scene = ClearScene();
  const std::vector<Particle> particles = scene.Particles(120);
  const Calibration learned = Learn(scene, particles);
  EXPECT_EQ(learned.fit.scale, 1);
  EXPECT_EQ(Dot(learned.fit.origin_angstrom, learned.fit.origin_angstrom), 0);
  EXPECT_EQ(learned.fit.solvent, 0);
  EXPECT_EQ(learned.b_factor_angstrom2, 0);
  EXPECT_TRUE(learned.fit.background.empty());
  EXPECT_TRUE(learned.view_prior.empty());
  EXPECT_FALSE(learned.frames.mirrored);
  ASSERT_EQ(learned.frames.turns.size(), 1);
  EXPECT_LT(SquaredDistance(learned.frames.turns[0], {}), std::pow(Radians(3), 2));
  // The arm swings by 15° and then by 25°.
  EXPECT_NEAR(learned.model_spacing[1] / learned.model_spacing[0], 25.0 / 15, 0.2);
  EXPECT_EQ(JunkMixture(EvidenceOf(ScoreWith(learned, scene, particles))).share(), 0);
}

TEST(ModelFit, FindsTheSizeAndTheCentre) {
  const BlobScene scene = ClearScene();
  const Vector3 move{5, -4, 3};
  const Calibration learned = Learn(
      Changed(scene, [&](const Vector3& r) { return r * 1.05F + move; }), scene.Particles(120));
  EXPECT_NEAR(learned.fit.scale, 1 / 1.05, 0.012);
  const Vector3 error = learned.fit.origin_angstrom - move * learned.fit.scale;
  EXPECT_LT(Dot(error, error), 1.5 * 1.5);
}

TEST(ModelFit, SharpensBlurredModels) {
  const BlobScene scene = ClearScene();
  BlobScene blurred = scene;
  for (Blobby& molecule : blurred.molecules) molecule.sigma_angstrom = 4;
  const double expected = 8 * kPi * kPi * (3.5 * 3.5 - 4 * 4);
  EXPECT_NEAR(Learn(blurred, scene.Particles(120)).b_factor_angstrom2, expected, -0.25 * expected);
}

TEST(ModelFit, TellsSolventFromBlur) {
  constexpr double kBoxAngstrom = 200, kSolvent = 0.7, kBlurAngstrom2 = 40;
  DetailEvidence particle{std::vector<ShellEvidence>(40)};
  for (size_t shell = 1; shell < particle.shells.size(); ++shell) {
    const double k = shell / kBoxAngstrom;
    const double kept =
        (1 - kSolvent * std::exp(-75 * k * k)) * std::exp(-kBlurAngstrom2 * k * k / 4);
    particle.shells[shell] = {5 * kept, 5};
  }
  const Envelope found = FitEnvelope(std::vector(200, particle), {}, kBoxAngstrom).value();
  EXPECT_NEAR(found.solvent, kSolvent, 0.051);
  EXPECT_NEAR(found.b_factor_angstrom2, kBlurAngstrom2, 12);
}

TEST(ModelFit, LearnsDensityThatNoModelHasTogetherWithTheBlur) {
  const BlobScene bare = ClearScene();
  BlobScene scene = bare;
  const Vector3 place{-8, -19, -4};
  for (Blobby& molecule : scene.molecules) {
    molecule.centres_angstrom.insert(molecule.centres_angstrom.end(),
                                     {place, place + Vector3{5, 0, 0}});
    molecule.sigma_angstrom = 4;
  }
  const Calibration learned = Learn(bare, scene.Particles(150));
  const double blur = 8 * kPi * kPi * (4 * 4 - 3.5 * 3.5);
  EXPECT_NEAR(learned.b_factor_angstrom2, blur, 0.3 * blur);
  const std::vector<float>& background = learned.fit.background;
  ASSERT_FALSE(background.empty());
  constexpr int kSide = ModelFit::kBackgroundVoxels;
  const int peak = std::ranges::max_element(background) - background.begin();
  const auto at = [](int index) { return (index % kSide - kSide / 2.0F) * 96 / kSide; };
  const Vector3 error =
      Vector3{at(peak), at(peak / kSide), at(peak / kSide / kSide)} - place - Vector3{2.5, 0, 0};
  EXPECT_LT(Dot(error, error), 5 * 5);
}

TEST(ModelFit, LearnsPreferredViews) {
  const BlobScene scene = ClearScene();
  std::vector<Particle> particles = scene.Particles(800);
  std::erase_if(particles,
                [](const Particle& particle) { return RotationOf(*particle.pose).z.x < 0.75; });
  const std::vector<float> views = Learn(scene, particles).view_prior;
  EXPECT_GT(ViewTable::LogDensity(views, {1, 0, 0}), std::log(4));
  EXPECT_LT(ViewTable::LogDensity(views, {0, 1, 0}), std::log(0.3));
}

TEST(ModelFit, ALocalSearchFindsTheFrameTheHandAndTheMates) {
  const BlobScene scene = ClearScene();
  std::vector<Particle> particles = scene.Particles(120);
  for (Particle& particle : particles) particle.pose->rot_degrees += 120 * (particle.row % 7 % 3);
  BlobScene modelled = Changed(
      scene, [](const Vector3& r) { return RotationOf({40, 70, 10}) * Vector3{-r.x, r.y, r.z}; });
  modelled.settings.local_sigma_degrees = 5;
  const Calibration learned = Learn(modelled, particles);
  EXPECT_TRUE(learned.frames.mirrored);
  EXPECT_EQ(learned.frames.turns.size(), 3);
  EXPECT_GT(ShareRight(ScoreWith(learned, modelled, particles)), 0.75);
}

TEST(Junk, IsFoundAndCounted) {
  const BlobScene scene = ClearScene();
  std::vector<Particle> particles = scene.Particles(150);
  BlobScene other = scene, empty = scene;
  other.molecules = {Blobby::WithArm(100)};
  other.signal_to_noise = -1000;
  empty.signal_to_noise = 1e-3;
  // Something dark lies across these.
  for (int row = 105; const Particle& overlay : other.Particles(25)) {
    // Each image has a scale of its own.
    const float factor = 0.05F * (overlay.row % 4 + 1) / (row % 4 + 1);
    std::vector<float>& image = particles[row++].image;
    const float mean = std::reduce(overlay.image.begin(), overlay.image.end()) / image.size();
    for (size_t i = 0; i < image.size(); ++i) image[i] += factor * (overlay.image[i] - mean);
  }
  std::ranges::copy(empty.Particles(20), particles.begin() + 130);
  const std::vector<ParticleScore> scores = ScoreWith(Learn(scene, particles), scene, particles);
  const std::vector<Evidence> evidence = EvidenceOf(scores);
  const JunkMixture mixture(evidence);
  EXPECT_NEAR(mixture.share(), 0.3, 0.05);
  int wrong = 0;
  for (size_t i = 0; i < evidence.size(); ++i)
    wrong += (mixture.Judge(evidence[i]).probability > 0.5) != (i >= 105);
  EXPECT_LE(wrong, 7);
}

TEST(Misfit, OfParticlesIsNoise) {
  const BlobScene scene = ClearScene();
  double chi2 = 0, freedom = 0;
  for (const ParticleScore& score :
       ScoreWith(scene.TrueCalibration(), scene, scene.Particles(60))) {
    chi2 += std::reduce(score.misfit.chi2.begin(), score.misfit.chi2.end());
    freedom += std::reduce(score.misfit.freedom.begin(), score.misfit.freedom.end());
  }
  EXPECT_NEAR(chi2 / freedom, 1, 0.15);
}

}  // namespace
}  // namespace thaw::likelihood
