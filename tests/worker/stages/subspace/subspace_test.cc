#include <gtest/gtest.h>
#include <omp.h>

#include "proto/subspace.pb.h"
#include "tests/worker/stages/subspace/blob_particles.h"
#include "worker/io/mrc.h"
#include "worker/stages/subspace/mixture.h"

namespace thaw {
namespace {

SubspaceOptions Embedding(int dimensions) {
  SubspaceOptions options;
  options.mutable_particle_input()->set_particles("particles.star");
  options.set_dims(dimensions);
  return options;
}

std::vector<double> Column(const io::NpyArray& array, int column) {
  const size_t width = array.values.size() / array.shape[0];
  std::vector<double> values(array.shape[0]);
  for (size_t i = 0; i < values.size(); ++i) values[i] = array.values[i * width + column];
  return values;
}

std::vector<double> Uniform(int count, double low, double high, int seed) {
  std::mt19937 random(seed);
  std::vector<double> values(count);
  for (double& value : values) value = std::uniform_real_distribution(low, high)(random);
  return values;
}

// The arm swings, and independently a blob far from it is there or not.
struct TwoChanges {
  static constexpr int kCount = 1000;
  static constexpr Vector3 kSite{-14, 14, 12};

  TwoChanges() {
    for (double& value : bound) value = value > 0.5;
  }

  LocalJobSettings Files() const {
    return particles.Files([&](int i) {
      Blobby molecule = Blobby::WithArm(swings[i]);
      if (bound[i] > 0) molecule.centres_angstrom.push_back(kSite);
      return molecule;
    });
  }

  std::vector<double> swings = Uniform(kCount, 0, 25, 1);
  std::vector<double> bound = Uniform(kCount, 0, 1, 2);
  BlobParticles particles{
      .count = kCount, .box = 21, .noise = 0.025, .contrasts = Uniform(kCount, 0.6, 1.4, 3)};
};

TEST(SubspaceTest, SeparatesAMotionAStateAndTheContrast) {
  const TwoChanges truth;
  const LocalJobResult result = RunMapJob("subspace", Embedding(3), truth.Files()).value();
  const io::NpyArray coordinates = ResultArray(result, "coordinates.npy");
  ASSERT_EQ(coordinates.shape, (std::vector<int64_t>{TwoChanges::kCount, 3}));
  EXPECT_GT(std::abs(Correlation(Column(coordinates, 0), truth.swings)), 0.85);
  EXPECT_GT(Correlation(Column(coordinates, 1), truth.bound), 0.85);
  EXPECT_GT(Correlation(ResultArray(result, "contrast.npy").values, truth.particles.contrasts),
            0.9);
  const std::vector<double> variances = ResultArray(result, "variances.npy").values;
  EXPECT_TRUE(std::ranges::is_sorted(variances, std::greater()));
  EXPECT_EQ(ResultArray(result, "signal.npy").values[1], 1);

  // The blob adds mass, which must not be mistaken for contrast.
  const Volume second = ResultMap(result, "eigenvolumes/02.mrc");
  const Volume blob = Blobby{{TwoChanges::kSite}}.Map(second.size, second.voxel_angstrom);
  EXPECT_GT(Correlation(second.values, blob.values), 0.85);
  EXPECT_LT(std::abs(Correlation(ResultArray(result, "contrast.npy").values, truth.bound)), 0.1);

  // The unbiased coordinate errs by as much as its precision says.
  const std::vector<double> unbiased = Column(ResultArray(result, "unbiased_coordinates.npy"), 1);
  const std::vector<double> precisions = Column(ResultArray(result, "precisions.npy"), 4);
  double misfit = 0;
  for (int i = 0; i < TwoChanges::kCount; ++i) {
    const double expected = (2 * truth.bound[i] - 1) * std::sqrt(variances[1]);
    misfit += std::pow(unbiased[i] - expected, 2) * precisions[i] / TwoChanges::kCount;
  }
  EXPECT_NEAR(misfit, 1, 0.35);
}

TEST(SubspaceTest, AFocusMaskPicksOutTheWeakerChange) {
  const TwoChanges truth;
  LocalJobSettings files = truth.Files();
  // On a finer grid than the images.
  Volume mask = Blobby{{TwoChanges::kSite}, 6}.Map(42, BlobParticles::kPixelAngstrom / 2);
  const float level = std::ranges::max(mask.values) / 5;
  for (float& value : mask.values) value = value > level;
  files.files["site.mrc"] = io::EncodeMrcMap(mask);
  SubspaceOptions options = Embedding(1);
  options.set_focus_mask("site.mrc");
  const LocalJobResult result = RunMapJob("subspace", options, files).value();
  EXPECT_GT(Correlation(ResultArray(result, "coordinates.npy").values, truth.bound), 0.85);
}

TEST(SubspaceTest, ARigidMoleculeHasNoSignalWhateverItsContrast) {
  const BlobParticles particles{.contrasts = Uniform(600, 0.3, 2, 4)};
  const LocalJobResult result = RunMapJob("subspace", Embedding(2), particles.Files([](int) {
                                  return Blobby::WithArm(0);
                                })).value();
  EXPECT_EQ(ResultArray(result, "signal.npy").values, (std::vector<double>{0, 0}));
  EXPECT_TRUE(result.warnings.back().starts_with("no component is reproduced"));
}

TEST(SubspaceTest, ViewsWithinANarrowCapGiveTheMotionAndNoJunk) {
  const std::vector<double> moves = Uniform(600, -2, 2, 1);
  const auto molecule = [&](int i) {
    Blobby blobs = Blobby::WithArm(0);
    blobs.centres_angstrom.back().x += moves[i];
    return blobs;
  };
  const BlobParticles particles{.noise = 0.01, .greatest_tilt_degrees = 12};
  const LocalJobResult result =
      RunMapJob("subspace", Embedding(1), particles.Files(molecule)).value();
  EXPECT_GT(std::abs(Correlation(ResultArray(result, "coordinates.npy").values, moves)), 0.8);
  EXPECT_LT(std::ranges::max(ResultArray(result, "junk.npy").values), 0.5);
}

TEST(SubspaceTest, SetsJunkAsideAndStillFindsTheMotion) {
  const std::vector<double> swings = Uniform(1000, 0, 25, 1);
  const auto is_junk = [](int i) { return i % 10 < 3; };
  const auto molecule = [&](int i) {
    if (!is_junk(i)) return Blobby::WithArm(swings[i]);
    const Blobby other = Blobby{{{14, 0, 9}, {9, 9, -12}, {3, 0, 18}}}.WithFold(3);
    return i % 10 == 0 ? Blobby{} : other;
  };
  const LocalJobResult result =
      RunMapJob("subspace", Embedding(1), BlobParticles{.count = 1000}.Files(molecule)).value();
  const auto [coordinates, unbiased, junk] =
      std::array{ResultArray(result, "coordinates.npy").values,
                 ResultArray(result, "unbiased_coordinates.npy").values,
                 ResultArray(result, "junk.npy").values};
  std::vector<double> found, truth;
  int mistaken = 0;
  for (int i = 0; i < 1000; ++i) {
    mistaken += (junk[i] > 0.5) != is_junk(i);
    EXPECT_EQ(std::isnan(unbiased[i]), junk[i] > 0.5);
    if (is_junk(i)) continue;
    found.push_back(coordinates[i]);
    truth.push_back(swings[i]);
  }
  EXPECT_LT(mistaken, 30);
  EXPECT_GT(std::abs(Correlation(found, truth)), 0.85);
}

TEST(SubspaceTest, RelaxesScrambledPosesAndLeavesSoundOnes) {
  constexpr int kCount = 900;
  const std::vector<double> rises = Uniform(kCount, 2, 12, 1);
  for (const bool scrambled : {true, false}) {
    const auto trimer = [&](int i) {
      Blobby molecule = Blobby{{{15, 0, 2}, {17, 5, 6}, {8, -4, -10}, {13, -5, -5}}}.WithFold(3);
      for (const int blob : {0, 1})
        molecule.centres_angstrom[4 * (scrambled ? i % 3 : 0) + blob].z += rises[i];
      return molecule;
    };
    SubspaceOptions options = Embedding(1);
    if (!scrambled) options.set_relax_symmetry("C3");
    const LocalJobResult result =
        RunMapJob("subspace", options, BlobParticles{.count = kCount}.Files(trimer)).value();
    EXPECT_EQ(result.files.contains("poses.star"), scrambled);
    EXPECT_GT(std::abs(Correlation(ResultArray(result, "coordinates.npy").values, rises)), 0.75)
        << scrambled;
  }
}

TEST(SubspaceTest, DarkParticlesAndOtherThreadsGiveTheSameAndBlankOnesNothing) {
  BlobParticles particles{.count = 300, .box = 16, .noise = 0.01};
  const auto run = [&](double sign, int threads) {
    particles.contrasts.assign(particles.count, sign);
    particles.contrasts[7] = 0;
    const int usual = omp_get_max_threads();
    omp_set_num_threads(threads);
    const auto molecule = [](int i) { return Blobby::WithArm(25 * (i % 2)); };
    const LocalJobResult result =
        RunMapJob("subspace", Embedding(1), particles.Files(molecule)).value();
    omp_set_num_threads(usual);
    return result;
  };
  const LocalJobResult bright = run(1, 1);
  EXPECT_TRUE(bright.files == run(1, 3).files);
  std::vector<double> first = ResultArray(bright, "coordinates.npy").values;
  std::vector<double> second = ResultArray(run(-1, 1), "coordinates.npy").values;
  EXPECT_TRUE(std::isnan(first[7]));
  first[7] = second[7] = 0;
  EXPECT_GT(Correlation(first, second), 0.995);
}

TEST(SubspaceTest, RefusesTooFewParticlesAndMasksThatDoNotFit) {
  const auto molecule = [](int) { return Blobby::WithArm(0); };
  const absl::Status few =
      RunMapJob("subspace", Embedding(1), BlobParticles{.count = 60}.Files(molecule)).status();
  EXPECT_TRUE(absl::IsInvalidArgument(few) && few.message().find("needs 50") != std::string::npos)
      << few;

  LocalJobSettings files = BlobParticles{.count = 150}.Files(molecule);
  SubspaceOptions options = Embedding(1);
  options.set_mask("mask.mrc");
  for (const auto& [mask, complaint] :
       {std::pair{Volume{10, 4, std::vector<float>(1000, 1)}, "must span the same box"},
        {Volume{10, 8, std::vector<float>(1000, 0)}, "runs from 0 to 1"},
        {Volume{10, 8, std::vector<float>(1000, 7)}, "runs from 0 to 1"}}) {
    files.files["mask.mrc"] = io::EncodeMrcMap(mask);
    const absl::Status status = RunMapJob("subspace", options, files).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status) &&
                status.message().find(complaint) != std::string::npos)
        << status;
  }
}

TEST(MixtureTest, LearnsTwoStatesThroughNoiseAndInventsNoneInAGaussian) {
  constexpr double kPrecision = 2;
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  std::vector<subspace::Quadratic> states(3000), smooth(3000);
  for (size_t i = 0; i < states.size(); ++i) {
    const double error = std::sqrt(kPrecision) * normal(random);
    states[i] = {{{kPrecision}}, {kPrecision * (i % 2 == 0 ? 1 : -1) + error}};
    smooth[i] = {{{kPrecision}}, {kPrecision * normal(random) + error}};
  }
  EXPECT_EQ(subspace::Mixture::Fit(smooth, 1).size(), 1);
  const subspace::Mixture mixture = subspace::Mixture::Fit(states, 1);
  EXPECT_EQ(mixture.size(), 2);
  // For two equal points at ±1 the posterior mean is tanh(pull).
  for (const double pull : {-2.0, 0.5, 1.5}) {
    EXPECT_NEAR(mixture.Posterior({{{kPrecision}}, {pull}}).mean[0], std::tanh(pull), 0.15);
  }
}

}  // namespace
}  // namespace thaw
