#include "worker/stages/extract/extract.h"

#include <cmath>

#include "proto/refine.pb.h"
#include "tests/support/files.h"
#include "tests/support/local_job.h"
#include "tests/support/vesicle_scene.h"
#include "tests/worker/stages/refine/columns.h"
#include "worker/io/image_file.h"
#include "worker/io/particle_table.h"

namespace thaw {
namespace {

constexpr double kPixel = 6;

// One oval vesicle with a lump at its limb and another within, and a third lump far from it.
class ExtractTest : public testing::Test {
 protected:
  ExtractTest() {
    const SceneGrid grid{200, 180, kPixel};
    const Ctf ctf{.defocus_u_angstrom = 25000, .defocus_v_angstrom = 25000};
    const Plane lumps =
        ProjectLumps(grid, {{696, 696, 40, 4}, {360, 420, 40, 3}, {1020, 180, 40, 3}});
    const Plane clean = Sum(Imaged(lumps, kPixel, ctf), WhiteNoise(200, 180, 1), 40);
    membrane_ = Imaged(ProjectVesicles(grid, {{480, 480, 270, 0.1}}), kPixel, ctf);
    std::string header = "micrograph,x,y,radius", row = "a.mrc,80,80,45,4.5";
    for (int n = 2; n <= 16; ++n) {
      absl::StrAppend(&header, ",a", n, ",b", n);
      row += n == 2 ? ",0" : ",0,0";
    }
    settings_.files = {{"raw.star", MicrographStar(kPixel, {"a.mrc 25000"})},
                       {"a.mrc", MrcOf({Sum(clean, membrane_)}, kPixel)},
                       {"clean.star", MicrographStar(kPixel, {"subtracted/a.mrc 25000"})},
                       {"subtracted/a.mrc", MrcOf({clean}, kPixel)},
                       {"list.csv", header + "\n" + row + "\n"}};
    options_.mutable_input()->add_micrographs("raw.star");
    options_.set_subtracted("clean.star");
    options_.set_vesicles("list.csv");
    options_.set_diameter_angstrom(100);
    options_.set_threshold(5);
    options_.set_box(32);
  }

  absl::StatusOr<LocalJobResult> Run() const {
    Registry registry;
    extract::RegisterExtract(registry);
    return RunLocalJob(registry, "extract", options_, settings_);
  }

  absl::StatusOr<LocalJobResult> RunWithPicks(const std::string& name, const std::string& text) {
    settings_.files[name] = text;
    options_.clear_coordinates();
    options_.add_coordinates(name);
    return Run();
  }

  static std::vector<float> FirstImage(const LocalJobResult& result, const std::string& name) {
    const auto stack = Must(io::OpenImages(InMemory(result.files.at(name))));
    std::vector<float> image(stack->shape().width * stack->shape().height);
    EXPECT_TRUE(stack->Read(0, image).ok());
    return image;
  }

  Plane membrane_;
  LocalJobSettings settings_;
  ExtractOptions options_;
};

TEST_F(ExtractTest, PicksOnlyOnVesiclesAndGivesTheOutlinesNormal) {
  const std::string star = Must(Run()).files.at("particles.star");
  const std::vector<double> x = StarColumn(star, "rlnCoordinateX");
  ASSERT_EQ(x.size(), 2);
  EXPECT_NEAR(x[0], 116, 1);
  EXPECT_NEAR(StarColumn(star, "rlnCoordinateY")[1], 70, 1);
  // At 45° the outline has its mean radius, and R′/R is −0.2.
  EXPECT_NEAR(StarColumn(star, "thawVesicleRadius")[0], 270, 2);
  EXPECT_NEAR(StarColumn(star, "rlnAnglePsiPrior")[0], 180 - 45 - Degrees(std::atan(0.2)), 2);
  EXPECT_EQ(StarColumn(star, "rlnAngleTiltPrior")[0], 90);
  EXPECT_NEAR(StarColumn(star, "rlnAngleTiltPrior")[1], Degrees(std::asin(134.2 / 286.2)), 2);
  EXPECT_TRUE(Must(io::ReadParticleTable(InMemory(star))).first_row_without_angles);
}

TEST_F(ExtractTest, TwinsDifferByTheMembraneAloneAndProteinIsBright) {
  const LocalJobResult result = Must(RunWithPicks("p.csv", "micrograph,x,y\na,116,116\n"));
  const std::vector<float> image = FirstImage(result, "particles/a.mrcs");
  const std::vector<float> twin = FirstImage(result, "unsubtracted/a.mrcs");
  EXPECT_GT(image[16 * 32 + 16] + image[16 * 32 + 17] + image[17 * 32 + 16], 2);
  const float gain = (twin[0] - image[0]) / membrane_.row(100)[100];
  EXPECT_NEAR(gain, -1.0 / 40, 0.003);
  for (int i = 0; i < 32 * 32; ++i) {
    ASSERT_NEAR(twin[i] - image[i], gain * membrane_.row(100 + i / 32)[100 + i % 32], 1e-3) << i;
  }
}

TEST_F(ExtractTest, EveryFormOfCoordinatesGivesTheSameParticles) {
  const LocalJobResult plain =
      Must(RunWithPicks("p.csv", "micrograph,x,y\na.mrc,116,116\na.mrc,170,3\n"));
  EXPECT_EQ(StarColumn(plain.files.at("particles.star"), "thawVesicle"), std::vector({1.0, 0.0}));
  const std::string own = "data_\nloop_\n_rlnCoordinateX\n_rlnCoordinateY\n116.2 115.8\n170 3\n";
  settings_.files["picks/one.star"] = own;
  for (const auto& [name, text] : std::map<std::string, std::string>{
           {"sheet.csv", "\xEF\xBB\xBFY;Micrograph;X\r\n115,8;a;116,2\r\n3;a;170\r\n"},
           {"a_autopick.star", own},
           {"list.star",
            "data_\nloop_\n_rlnMicrographName\n_rlnMicrographCoordinates\na.mrc picks/one.star\n"},
           {"all.star",
            "data_\nloop_\n_rlnMicrographName\n_rlnCoordinateX\n_rlnCoordinateY\n"
            "subtracted/a.mrc 116 116\nsubtracted/a.mrc 170 3\nb.mrc 5 5\n"}}) {
    EXPECT_TRUE(Must(RunWithPicks(name, text)).files == plain.files) << name;
  }
}

TEST_F(ExtractTest, RescalesAndRefusesWhatCannotBeMeant) {
  options_.set_rescale(16);
  const std::string star = Must(Run()).files.at("particles.star");
  EXPECT_EQ(Must(io::ReadParticleTable(InMemory(star))).pixel_angstrom, 2 * kPixel);
  options_.set_threshold(90);
  EXPECT_TRUE(Refusal(Run()).starts_with("no particle has a score of 90"));
  EXPECT_TRUE(Refusal(RunWithPicks("p.csv", "micrograph,x,y\na,696,696\n"))
                  .starts_with("p.csv: 1 of 1 picks lie outside"));
  EXPECT_TRUE(
      Refusal(RunWithPicks("p.csv", "micrograph,x,y\nb,9,9\n")).starts_with("p.csv: has no picks"));
  options_.set_rescale(64);
  EXPECT_TRUE(Refusal(Run()).starts_with("--rescale cannot exceed"));
}

}  // namespace
}  // namespace thaw
