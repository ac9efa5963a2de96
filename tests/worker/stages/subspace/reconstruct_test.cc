#include <gtest/gtest.h>

#include "proto/reconstruct.pb.h"
#include "tests/worker/stages/subspace/blob_particles.h"
#include "worker/imaging/map_filters.h"
#include "worker/imaging/symmetry.h"
#include "worker/io/mrc.h"
#include "worker/stages/reconstruct/reconstruct.h"
#include "worker/stages/reconstruct/volumes.h"

namespace thaw {
namespace {

ReconstructOptions Reconstructing() {
  ReconstructOptions options;
  options.mutable_particle_input()->set_particles("particles.star");
  return options;
}

Blobby StillArm(int /*particle*/) { return Blobby::WithArm(0); }

// ‖map − truth‖ / ‖truth‖, where an image's pixel is the sum of the voxels behind it.
double MapError(const Volume& map, const Blobby& molecule) {
  const Volume truth = molecule.Map(map.size, map.voxel_angstrom);
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < truth.values.size(); ++i) {
    const double expected = truth.values[i] * std::pow(BlobParticles::kPixelAngstrom, 3);
    error += std::pow(map.values[i] - expected, 2);
    norm += expected * expected;
  }
  return std::sqrt(error / norm);
}

TEST(ReconstructTest, RecoversTheMoleculeInItsUnitsForAnyBoxAndSign) {
  for (const auto& [box, sign] : {std::pair{24, 1.0}, {25, -1.0}}) {
    const BlobParticles particles{
        .count = 300, .box = box, .noise = 0.003, .contrasts = std::vector(300, sign)};
    const LocalJobResult result =
        RunMapJob("reconstruct", Reconstructing(), particles.Files(StillArm)).value();
    EXPECT_LT(MapError(ResultMap(result, "map.mrc"), StillArm(0)), 0.1) << box;
    EXPECT_LT(MapError(ResultMap(result, "half2.mrc"), StillArm(0)), 0.15) << box;
    EXPECT_NE(result.findings[0].find(sign > 0 ? "bright" : "dark"), std::string::npos);
    EXPECT_TRUE(result.files.at("fsc.csv").starts_with("shell,frequency,resolution,fsc\n1,"));
  }
}

TEST(ReconstructTest, AMapFromANarrowCapOfViewsProjectsAsTheMoleculeDoes) {
  const BlobParticles particles{.count = 200, .box = 24, .noise = 1e-3, .greatest_tilt_degrees = 8};
  const Volume map = ResultMap(
      RunMapJob("reconstruct", Reconstructing(), particles.Files(StillArm)).value(), "map.mrc");
  const Volume truth = StillArm(0).Map(map.size, map.voxel_angstrom);
  const size_t plane = map.size * map.size;
  std::vector<double> seen(plane), expected(plane);
  for (size_t i = 0; i < map.values.size(); ++i) {
    seen[i % plane] += map.values[i];
    expected[i % plane] += truth.values[i] * std::pow(BlobParticles::kPixelAngstrom, 3);
  }
  EXPECT_GT(Correlation(seen, expected), 0.99);
  EXPECT_NEAR(std::ranges::max(seen) / std::ranges::max(expected), 1, 0.15);
}

TEST(ReconstructTest, TheRegularisedMapBeatsTheHalvesMeanAndNoiseDoesNotCorrelate) {
  const LocalJobResult result =
      RunMapJob("reconstruct", Reconstructing(), BlobParticles{.noise = 0.1}.Files(StillArm))
          .value();
  Volume first = ResultMap(result, "half1.mrc");
  const Volume second = ResultMap(result, "half2.mrc");
  const std::vector<double> fsc = ShellCorrelation(first, second);
  EXPECT_GT(fsc[2], 0.9);
  EXPECT_LT(std::abs(fsc[9]), 0.15);
  for (size_t i = 0; i < first.values.size(); ++i)
    first.values[i] = (first.values[i] + second.values[i]) / 2;
  EXPECT_LT(MapError(ResultMap(result, "map.mrc"), StillArm(0)),
            0.7 * MapError(first, StillArm(0)));
}

// Particles of one subunit, with the group imposed, give the mean of its copies.
TEST(ReconstructTest, ImposesEachKindOfSymmetry) {
  Blobby subunit{{{9, 4, 12}}, 5};
  const LocalJobSettings files =
      BlobParticles{.count = 900, .box = 24, .noise = 1e-4}.Files([&](int) { return subunit; });
  for (const char* name : {"C4", "D3", "T", "O", "I"}) {
    ReconstructOptions options = Reconstructing();
    options.set_symmetry(name);
    Volume map = ResultMap(RunMapJob("reconstruct", options, files).value(), "map.mrc");
    Blobby whole{{}, subunit.sigma_angstrom};
    const std::vector<Rotation> group = PointGroup(name).value();
    for (const Rotation& member : group) {
      whole.centres_angstrom.push_back(member * subunit.centres_angstrom[0]);
    }
    for (float& value : map.values) value *= whole.centres_angstrom.size();
    EXPECT_LT(MapError(map, whole), 0.15) << name;
  }
}

TEST(ReconstructTest, ShardsAddUpToTheWhole) {
  BlobParticles particles{.count = 100, .box = 16};
  const LocalJobResult once =
      RunMapJob("reconstruct", Reconstructing(), particles.Files(StillArm)).value();
  particles.repeats = 330;
  const LocalJobResult many =
      RunMapJob("reconstruct", Reconstructing(), particles.Files(StillArm)).value();
  EXPECT_EQ(std::ranges::count(many.kinds_run, "volumes.insert"), 2);
  EXPECT_GT(Correlation(ResultMap(once, "map.mrc").values, ResultMap(many, "map.mrc").values),
            0.99999);
}

TEST(ReconstructTest, LeavesOutBlankImagesAndRefusesWhatCannotBeDone) {
  BlobParticles particles{.count = 20, .contrasts = std::vector(20, 1.0)};
  particles.contrasts[4] = 0;
  const LocalJobSettings files = particles.Files(StillArm);
  EXPECT_EQ(RunMapJob("reconstruct", Reconstructing(), files).value().warnings.back(),
            "particles.star: row 5: the image is blank, and was left out");

  ReconstructOptions options = Reconstructing();
  options.set_map_size(32);
  EXPECT_TRUE(absl::IsInvalidArgument(RunMapJob("reconstruct", options, files).status()));
  options = Reconstructing();
  options.set_symmetry("Q2");
  EXPECT_TRUE(absl::IsInvalidArgument(RunMapJob("reconstruct", options, files).status()));
  particles.contrasts.assign(20, 0);
  EXPECT_EQ(
      RunMapJob("reconstruct", Reconstructing(), particles.Files(StillArm)).status().message(),
      "particles.star: every image is blank");
}

// A stage that wants the even rows, the odd rows and nothing, on 18 voxels.
absl::Status ForkThreeVolumes(const ReconstructOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const auto set, particles::Intake(options.particle_input(), context));
  reconstruct::VolumeRequest request{{.size = 18, .padding = 1.5}, {{}, {}, {}}};
  for (int row = 0; row < std::ssize(set.table.rows); ++row) {
    request.volumes[row % 2].push_back({row, 0.25F + row % 3});
    request.contrast.push_back(row % 2 == 0 ? 1 : 2);
  }
  THAW_ASSIGN_OR_RETURN(Task task,
                        reconstruct::VolumesTask(options.particle_input(), set, request));
  context.Fork({std::move(task)}, Task("save", options));
  return absl::OkStatus();
}

absl::Status SaveThreeVolumes(const ReconstructOptions& /*options*/, TaskContext& context) {
  for (int volume = 0; volume < 3; ++volume) {
    THAW_ASSIGN_OR_RETURN(const Reconstruction result,
                          reconstruct::ReadVolume(context.children()[0], volume));
    context.Result(std::to_string(volume), Blob(io::EncodeMrcMap(result.map)));
  }
  return absl::OkStatus();
}

TEST(VolumesTest, WeightsPickOutStatesInOnePass) {
  const auto state = [](int particle) {
    Blobby molecule = Blobby::WithArm(60 * (particle % 2));
    molecule.sigma_angstrom = 5;
    return molecule;
  };
  BlobParticles particles{.count = 400, .box = 24, .noise = 0.002};
  for (int i = 0; i < particles.count; ++i) particles.contrasts.push_back(1 + i % 2);
  Registry registry;
  reconstruct::RegisterReconstruct(registry);
  registry.Add({.name = "three"}, ForkThreeVolumes);
  registry.Add({.name = "save"}, SaveThreeVolumes);
  const LocalJobResult result =
      RunLocalJob(registry, "three", Reconstructing(), particles.Files(state)).value();
  EXPECT_EQ(std::ranges::count(result.kinds_run, "volumes.insert"), 1);
  EXPECT_LT(MapError(ResultMap(result, "0"), state(0)), 0.15);
  EXPECT_LT(MapError(ResultMap(result, "1"), state(1)), 0.15);
  EXPECT_GT(MapError(ResultMap(result, "1"), state(0)), 0.3);
  EXPECT_EQ(ResultMap(result, "2").values, std::vector<float>(18 * 18 * 18));
}

}  // namespace
}  // namespace thaw
