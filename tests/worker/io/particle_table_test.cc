#include "worker/io/particle_table.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "tests/support/files.h"
#include "worker/io/mrc.h"

namespace thaw::io {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kTable = R"(data_particles
loop_
_rlnImageName #1
_rlnOpticsGroup #2
_rlnDefocusU #3
_rlnDefocusV #4
_rlnDefocusAngle #5
_rlnOriginX #6
_rlnOriginY #7
000003@a.mrcs 7 15000 12000 30 1.5 -2
"1@my stacks/b.mrc" 4 2e4 +19000 -10 0 0
data_optics
loop_
_rlnOpticsGroup
_rlnVoltage
_rlnSphericalAberration
_rlnAmplitudeContrast
_rlnImagePixelSize
_rlnImageSize
4 200 2.0 0.07 1.25 64
7 300 2.7 0.1 1.25 64
9 300 2.7 0.1 3.00 32
)";

absl::StatusOr<ParticleTable> Parse(std::string text, const SuppliedOptics& supplied = {}) {
  return ReadParticleTable(FileFromString("p.star", std::move(text)), supplied);
}

TEST(ParticleTable, ReadsTheSameHoweverItWasSaved) {
  for (const std::string& text : {
           std::string(kTable),
           "\xEF\xBB\xBF" + absl::StrReplaceAll(kTable, {{"\n", "\r\n"}}),
           absl::StrReplaceAll(kTable, {{"\n", "\r"}}),
           absl::StrReplaceAll(kTable, {{"\n", " \n\n# note\n\t"}, {" 1", "\t1"}, {"\"", "'"}}),
           "A title\n" + Replaced(kTable, "32\n", "32 # unused"),
       }) {
    const ParticleTable table = Must(Parse(text));
    EXPECT_THAT(table.stacks, ElementsAre("a.mrcs", "my stacks/b.mrc"));
    ASSERT_EQ(table.rows.size(), 2);
    EXPECT_EQ(table.rows[0].section, 2);
    EXPECT_EQ(table.rows[0].ctf.voltage_kv, 300);
    EXPECT_EQ(table.rows[0].pose.origin_y_angstrom, -2.5);
    EXPECT_EQ(table.rows[1].stack, 1);
    EXPECT_EQ(table.rows[1].ctf.amplitude_contrast, 0.07);
    EXPECT_EQ(table.rows[1].ctf.defocus_v_angstrom, 19000);
    EXPECT_EQ(table.box_pixels, 64);
    EXPECT_EQ(table.first_row_without_angles, 0);
  }
}

TEST(ParticleTable, NamesTheRowAndTheCause) {
  for (const auto& [from, to, message] : std::vector<std::array<std::string, 3>>{
           {"2e4", "nan", "p.star: row 2 (line 11): rlnDefocusU is 'nan', not a number"},
           {"1.5", "1,5", "row 1 (line 10): rlnOriginX is '1,5'"},
           {" -10 0 0", " -10 0", "line 11: row 2 has 6 values for 7 columns"},
           {"000003@", "0@", "count images from 1"},
           {"\" 4", "\" 5", "optics group 5 is not in the optics table"},
           {"9 300", "7 300", "defined twice"},
           {"4 200", "4 200000", "rlnVoltage is 200000, outside"},
           {"_rlnDefocusV", "_other", "rlnDefocusV is missing"},
           {"_rlnDefocusV", "_rlnDefocusU", "appears twice"},
           {"_rlnDefocusAngle", "_other", "rlnDefocusAngle is missing"},
           {"_rlnImageName", "_other", "rlnImageName is missing"},
           {"_rlnOpticsGroup #2", "_other", "rlnOpticsGroup is missing"},
           {"_rlnVoltage", "_other", "rlnVoltage is missing; give --voltage"},
           {"_rlnImageSize", "_rlnCtfDataAreCtfCorrected", "CTF-corrected"},
           {"_rlnImageSize", "_rlnTomoName", "tilt series"},
           {"loop_\n_rlnImageName", "_rlnImageName", "outside any loop"}}) {
    EXPECT_THAT(Refusal(Parse(Replaced(kTable, from, to))), HasSubstr(message));
  }
  EXPECT_THAT(Refusal(Parse(absl::StrReplaceAll(kTable, {{"15000", "1.5"}, {"2e4", "2"}}))),
              HasSubstr("its unit is the angstrom"));
}

TEST(ParticleTable, OptionsSupplyButNeverContradict) {
  const std::string lacking = Replaced(kTable, "_rlnImagePixelSize", "_other");
  EXPECT_EQ(Must(Parse(lacking, {.pixel_angstrom = 2})).rows[0].pose.origin_x_angstrom, 3);
  EXPECT_EQ(Must(Parse(kTable, {.pixel_angstrom = 1.25})).pixel_angstrom, 1.25);
  EXPECT_THAT(Refusal(Parse(kTable, {.pixel_angstrom = 2})), HasSubstr("--pixel-size says 2"));
}

TEST(ParticleTable, ListsABareStack) {
  const std::vector<float> images(3 * 4 * 4);
  EXPECT_THAT(Refusal(Parse(EncodeMrcStack(images, 4, 1), {.voltage_kv = 200})),
              HasSubstr("--pixel-size, --spherical-aberration, --amplitude-contrast"));
  const SuppliedOptics optics = {std::nullopt, 200, 0, 0.1};
  const ParticleTable table = Must(Parse(EncodeMrcStack(images, 4, 1.5), optics));
  EXPECT_TRUE(table.is_bare_stack);
  EXPECT_FALSE(table.has_defocus);
  EXPECT_EQ(table.pixel_angstrom, 1.5);
  EXPECT_EQ(table.rows.at(2).section, 2);
}

TEST(ParticleTable, NumbersStacksAndGroupsByFirstUseInALargeTable) {
  std::string rows;
  for (int i = 0; i < 70000; ++i)
    absl::StrAppend(&rows, i % 900 + 1, "@s", i / 900, i < 66000 ? " 7" : " 9",
                    " 9000 9000 0 0 0\n");
  const ParticleTable table = Must(Parse(Replaced(kTable, "data_optics", rows + "data_optics")));
  EXPECT_EQ(table.stacks.at(table.rows.at(69999).stack), "s77");
  EXPECT_EQ(table.groups.at(2).first_row, 66002);
  EXPECT_EQ(table.pixel_angstrom, 3);
  EXPECT_NEAR(std::ranges::count(table.rows, 1, &ParticleRow::half), 35001, 1);
  EXPECT_THAT(
      Refusal(Parse(Replaced(kTable, "data_optics", rows + "1@s 7 x 0 0 0 0\ndata_optics"))),
      HasSubstr("row 70003 (line 70012)"));
}

TEST(Star, RandomValuesReadBack) {
  constexpr std::array kPieces = {"data_",
                                  "loop_",
                                  " ",
                                  "\t",
                                  "#",
                                  "_",
                                  "'",
                                  "[",
                                  "]",
                                  ";",
                                  "é",
                                  "x",
                                  "0123456789012345678901234567890"};
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<std::string> texts(3);
    for (std::string& text : texts) {
      for (int pieces = random() % 5; pieces > 0; --pieces)
        text += kPieces[random() % kPieces.size()];
      // No quote can hold both kinds before blanks.
      if (trial % 2 == 0) std::ranges::replace(text, '\'', '"');
    }
    const std::vector<std::string_view> values(texts.begin(), texts.end());
    StarWriter writer;
    writer.BeginLoop("t", {"a", "b", "c"});
    writer.AddRow(values);
    const StarFile star = Must(StarFile::Parse("t", std::move(writer).Finish()));
    std::vector<std::string_view> read;
    SplitStarRow(star.tables().at(0).rows.at(0), read);
    ASSERT_EQ(read, values);
  }
}

class RealTable : public WithSharedData {
 protected:
  static absl::StatusOr<ParticleTable> Read(const std::string& name,
                                            const SuppliedOptics& supplied = {}) {
    return ReadParticleTable(Open("formats/" + name), supplied);
  }
};

TEST_F(RealTable, EveryLayoutGivesItsKnownValues) {
  struct Case {
    std::string name;
    size_t rows;
    double pixel, defocus_u, origin_x;
  };
  for (const auto& [name, rows, pixel, defocus_u, origin_x] : std::vector<Case>{
           {"particles/trpv1/trpv1_small_stack.star", 10, 4.88, 14657.509766, -8.149219},
           {"particles/empiar10076/empiar_10076_7.star", 7, 1.309998, 15301.1, 0},
           {"particles/relion_sample/sample_relion_data.star", 17, 1.338, 21186.804688, 0.267065},
           {"particles/relion_sample/sample_particles_relion31.star", 17, 1.4, 21186.804688,
            0.1996},
           {"particles/relion31/relion31.star", 5, 2.806, 13108.082418, 0.019324},
           {"particles/projections/rln_proj_65_shifted.star", 4, 1, 0, 6},
           {"star/relion31.6opticsgroups.star", 139, 1.25, 10352.805929, 13.284554},
           {"star/relion5.star", 17, 0.89, 11949.06133, -3.12578},
           {"star/ribosome_4ug0_particles.star", 5, 4, 10050.969727, 0}}) {
    SCOPED_TRACE(name);
    const ParticleTable table = Must(
        Read(name, defocus_u == 0 ? SuppliedOptics{.amplitude_contrast = 0.1} : SuppliedOptics{}));
    EXPECT_EQ(table.rows.size(), rows);
    EXPECT_NEAR(table.pixel_angstrom, pixel, 1e-5);
    EXPECT_EQ(table.rows[0].ctf.defocus_u_angstrom, defocus_u);
    EXPECT_NEAR(table.rows[0].pose.origin_x_angstrom, origin_x, 1e-5);
  }
  const ParticleTable old =
      Must(Read("star/FinalRefinement-OriginalParticles-PfCRT.star", {.amplitude_contrast = 0.1}));
  EXPECT_NEAR(RotationOf(old.rows[0].pose).x.y, 0.9484029, 1e-5);  // As cryoDRGN converts it.
  EXPECT_THAT(Must(Read("star/relion5.star")).groups.at(0).aberrations.even_zernike,
              testing::SizeIs(9));
}

TEST_F(RealTable, WhatCannotBeUsedIsRefusedByName) {
  for (const auto& [name, message] : std::vector<std::array<std::string, 2>>{
           {"star/sta_testing_bin8.star", "tilt series"},
           {"star/tilt_series.star", "tilt series"},
           {"star/particle_data.star", "rlnImageName is missing"},
           {"star/postprocess.star", "no particle table"},
           {"star/empty_loop.star", "no particle table"},
           {"star/loop_single_quote.star", "no particle table"},
           {"star/run_it025_optimiser_3D.star", "_data.star"},
           {"cs/4k_dataset.cs", "no rows"},
           {"pkl/ctf1.pkl", "pickle"},
           {"models/1uao.pdb", "not a STAR file"}}) {
    EXPECT_THAT(Refusal(Read(name)), HasSubstr(message));
  }
}

}  // namespace
}  // namespace thaw::io
