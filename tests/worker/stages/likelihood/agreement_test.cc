// The fast search against the exhaustive integral, at the effort that a job this small is given.

#include <cmath>

#include "absl/strings/str_cat.h"
#include "tests/support/blob_scene.h"
#include "tests/support/exhaustive_integral.h"
#include "tests/support/files.h"
#include "worker/compute/parallel.h"
#include "worker/imaging/projector.h"
#include "worker/stages/likelihood/scorer.h"

namespace thaw::likelihood {
namespace {

constexpr double kSmallJobEffort = 32;

// Compares each value, and each difference from the first of the judged models.
void ExpectAgreement(BlobScene scene, const ExhaustiveGrid& grid = {},
                     const std::vector<int>& judged = {0, 1, 2}, int count = 2) {
  const std::vector<Particle> particles = scene.Particles(count);
  const Calibration calibration = scene.TrueCalibration();
  std::vector<ExhaustiveResult> exact(count * judged.size());
  ASSERT_TRUE(ParallelFor(exact.size(), [&](int index) {
                const ModelTransform model(Must(scene.Models().load(judged[index % judged.size()])),
                                           1 / calibration.band_limit_angstrom);
                exact[index] = IntegrateExhaustively(scene.settings, calibration, model,
                                                     particles[index / judged.size()], grid);
                return absl::OkStatus();
              }).ok());
  scene.settings.effort = kSmallJobEffort;
  const auto scorer = Must(Scorer::Create(scene.settings, calibration, scene.Models()));
  const auto scores = Must(scorer->Score(particles, [](double) { return true; }));
  for (size_t index = 0; index < exact.size(); ++index) {
    const size_t column = index % judged.size();
    SCOPED_TRACE(absl::StrCat("particle ", index / judged.size(), ", model ", judged[column]));
    const std::vector<double>& fast = scores[index / judged.size()].log_likelihood;
    const double value = exact[index].log_likelihood;
    const double difference = value - exact[index - column].log_likelihood;
    EXPECT_LT(std::abs(exact[index].last_change_nats), grid.tolerance_nats);
    EXPECT_NEAR(fast[judged[column]], value, AllowedErrorNats(value));
    EXPECT_NEAR(fast[judged[column]] - fast[judged[0]], difference, AllowedErrorNats(difference));
  }
}

TEST(Agreement, LowSignal) { ExpectAgreement({.signal_to_noise = 5}, {.coarse_margin_nats = 0}); }

TEST(Agreement, MiddlingSignal) { ExpectAgreement({}); }

TEST(Agreement, HighSignal) {
  ExpectAgreement({.signal_to_noise = 30}, {.coarse_margin_nats = 100});
}

TEST(Agreement, AstigmatismAndPhaseShift) {
  ExpectAgreement({.astigmatism_angstrom = 8000, .phase_shift_degrees = 30});
}

TEST(Agreement, DarkParticlesInColouredNoise) {
  ExpectAgreement({.signal_to_noise = -10, .noise_colour = 8});
}

TEST(Agreement, OddBox) {
  ExpectAgreement({.settings = {.box_pixels = 27, .pixel_angstrom = 3.7}});
}

TEST(Agreement, DifferentCentresOfMass) {
  const Blobby molecule = Blobby::WithArm(0);
  ExpectAgreement(
      {.molecules = {molecule, molecule.Moved({-4, 3, 0}), molecule.Moved({0, -3, 6})}});
}

TEST(Agreement, MoreModelsThanLanes) { ExpectAgreement(BlobScene::WithModels(19), {}, {0, 9, 18}); }

TEST(Agreement, ModelsInTiles) {
  BlobScene scene = BlobScene::WithModels(35);
  // Less than the three blocks of models need.
  scene.settings.template_bytes = Projector::Bytes({40, 1 / (2 * scene.settings.pixel_angstrom)});
  scene.band_limit_angstrom = 9;
  ExpectAgreement(scene, {}, {0, 17, 34});
}

TEST(Agreement, LocalSearch) {
  BlobScene scene;
  scene.settings.local_sigma_degrees = 5;
  ExpectAgreement(scene, {.rotation_degrees = 12});
}

TEST(Agreement, IntegratedDefocus) {
  BlobScene scene{.signal_to_noise = 14};
  scene.settings.defocus = DefocusPrior{3000};
  ExpectAgreement(scene, {.defocus_angstrom = 4500}, {0, 1});
}

TEST(Agreement, Symmetry) {
  BlobScene scene{.signal_to_noise = 14};
  for (Blobby& molecule : scene.molecules) molecule = molecule.WithFold(4);
  scene.settings.symmetry = "C4";
  ExpectAgreement(scene, {.twofold_about_z = true});
}

}  // namespace
}  // namespace thaw::likelihood
