#include "worker/io/cs.h"

#include <cmath>
#include <random>

#include "gmock/gmock.h"
#include "tests/support/files.h"
#include "worker/io/micrograph_table.h"
#include "worker/io/particle_files.h"
#include "worker/io/rotations.h"
#include "worker/io/star_to_cs.h"

namespace thaw::io {
namespace {

using namespace std::string_view_literals;
using testing::HasSubstr;

CsColumn Floats(const std::string& name, const std::vector<double>& values, int count = 1) {
  return CsColumn::OfNumbers(name, "<f4", values, count);
}
CsColumn Wholes(const std::string& name, const std::vector<double>& values, int count = 1) {
  return CsColumn::OfNumbers(name, "<u4", values, count);
}
CsColumn Texts(const std::string& name, const std::vector<std::string_view>& texts) {
  return CsColumn::OfTexts(name, texts);
}
FileHandle CsFile(int64_t rows, std::vector<CsColumn> columns) {
  return InMemory(EncodeCs({"", rows, std::move(columns)}), "a.cs");
}

double Mismatch(const Pose& a, const Pose& b) {
  const Rotation p = RotationOf(a);
  const Rotation q = RotationOf(b);
  return std::abs(3 - Dot(p.x, q.x) - Dot(p.y, q.y) - Dot(p.z, q.z));
}

TEST(Rotations, EverySpellingReadsBackAlsoAtThePoles) {
  std::mt19937 random(1);
  std::uniform_real_distribution<double> angle(-360, 360);
  for (int trial = 0; trial < 1000; ++trial) {
    const Pose pose = {angle(random), trial % 4 == 0 ? 45.0 * (trial % 8) : angle(random),
                       angle(random)};
    const auto [x, y, z] = RotationOf(pose);
    const std::array<double, 9> matrix = {x.x, x.y, x.z, y.x, y.y, y.z, z.x, z.y, z.z};
    ASSERT_LT(Mismatch(PoseOfMatrix(matrix), pose), 2e-6);
    ASSERT_LT(Mismatch(PoseOfRotationVector(RotationVectorOf(pose)), pose), 2e-6);
  }
  EXPECT_EQ(Mismatch(PoseOfRotationVector({0, 0, 0}), {}), 0);
}

TEST(Cs, ReadsTheCompressedContainer) {
  // As cryosparc-tools writes it.
  constexpr std::string_view kBytes =
      "\225CSDAT\230\000\000\000{\042length\042: 3, \042dtype\042: [[\042uid\042, \042<u8\042], [\042blob/path\042, \042|O\042], [\042blob/idx\042, \042<u4\042]], \042compression\042: \042lz4\042, \042compressed_fields\042: [\042blob/path\042, \042blob/idx\042]}\030\000\000\000\005\000\000\000\000\000\000\000\377\377\377\377\377\377\377\377\007\000\000\000\000\000\000\000\032\000\000\000\360\011\001\000\000\000\000\000\000\000\005\000\000\000\000\000\000\000\001\000\000\000\000\000\000\000\015\000\000\000\300\001\000\000\000\002\000\000\000\003\000\000\000\000abc\000defgh\000"sv;
  const CsTable compressed = Must(ReadCs(InMemory(std::string(kBytes))));
  const CsTable table = Must(ReadCs(InMemory(EncodeCs(compressed))));
  EXPECT_EQ(table.Find("uid")->Text(1), "18446744073709551615");
  EXPECT_EQ(table.Find("blob/path")->Text(1), "defgh");
  EXPECT_EQ(table.Find("blob/idx")->Number(2), 3);
  EXPECT_THAT(Refusal(ReadCs(InMemory(Replaced(std::string(kBytes), "3", "9")))),
              HasSubstr("damaged"));
}

TEST(Cs, RefusesTooManyRowsFromTheHeaderAlone) {
  EXPECT_THAT(Refusal(ReadCs(InMemory(EncodeNpyHeader("[('uid', '<u8')]", {60000000})))),
              HasSubstr("over 50000000 rows"));
}

TEST(Cs, JoinsAPassthroughByUidAndScalesBinnedShifts) {
  const FileHandle poses =
      CsFile(2, {Wholes("uid", {8, 3}), Floats("alignments3D/pose", {0, 0, 0, 0, 0, 1}, 3),
                 Floats("alignments3D/shift", {1, -2, 0, 0}, 2),
                 Floats("alignments3D/psize_A", {4, 4}), Floats("ctf/df1_A", {9000, 8000})});
  const FileHandle rest =
      CsFile(3, {Wholes("uid", {3, 5, 8}), Texts("blob/path", {"a.mrcs", "x", ">J1/b c.mrc"}),
                 Wholes("blob/idx", {0, 0, 6}), Floats("blob/psize_A", {1, 1, 1}),
                 Floats("ctf/df1_A", {1, 1, 1}), Floats("ctf/df2_A", {8000, 0, 9000})});
  EXPECT_THAT(Refusal(ReadParticleTable(poses)), HasSubstr("give it with --passthrough"));
  const ParticleTable table =
      Must(ParticlesOf(Must(ReadJoinedCs(poses, {&rest, 1})), {std::nullopt, 300, 2.7, 0.1}));
  EXPECT_THAT(table.stacks, testing::ElementsAre("J1/b c.mrc", "a.mrcs"));
  EXPECT_EQ(table.rows[0].section, 6);
  EXPECT_EQ(table.rows[0].ctf.defocus_u_angstrom, 9000);
  EXPECT_EQ(table.rows[0].pose.origin_y_angstrom, -8);
  EXPECT_LT(Mismatch(table.rows[1].pose, {.psi_degrees = Degrees(1)}), 1e-6);
  EXPECT_THAT(Refusal(ReadJoinedCs(rest, {&poses, 1})), HasSubstr("row 2: uid 5 is not in"));
}

TEST(Cs, TrefoilAndTetrafoilAreAppliedAndWrittenBack) {
  const std::vector<double> trefoil = {5e4, -3e4}, tetrafoil = {1e6, -2e6, 5e6, -7e6};
  const FileHandle file = CsFile(
      1, {Texts("blob/path", {"a.mrcs"}), Wholes("blob/idx", {0}), Floats("blob/psize_A", {1}),
          Floats("ctf/accel_kv", {300}), Floats("ctf/df1_A", {9000}), Floats("ctf/df2_A", {9000}),
          Floats("ctf/trefoil_A", trefoil, 2), Floats("ctf/tetra_A", tetrafoil, 4)});
  const ParticleTable table = Must(ReadParticleTable(file, {std::nullopt, 300, 2.7, 0.1}));
  const Aberrations& aberrations = table.groups[0].aberrations;
  const double k = 0.3, t = 0.4, wavelength = WavelengthAngstrom(300);
  EXPECT_NEAR(ZernikeSum::Odd(aberrations)(k * std::cos(t), k * std::sin(t)),
              -2 * kPi / 3 * std::pow(wavelength, 2) * std::pow(k, 3) *
                  (5e4 * std::cos(3 * t) - 3e4 * std::sin(3 * t)),
              1e-6);
  EXPECT_NEAR(ZernikeSum::Even(aberrations)(k * std::cos(t), k * std::sin(t)),
              kPi / 2 * std::pow(wavelength, 3) * std::pow(k, 4) *
                  (4e6 * std::cos(2 * t) - 8e6 * std::sin(2 * t) + 5e6 * std::cos(4 * t) -
                   7e6 * std::sin(4 * t)),
              1e-6);

  std::vector<std::string> notes;
  const CsTable back = Must(ParticlesToCs(table, std::array<int64_t, 1>{0}, notes));
  EXPECT_THAT(notes, testing::IsEmpty());
  EXPECT_NEAR(back.Find("ctf/df1_A")->Number(0), 9000, 0.01);
  for (int i = 0; i < 2; ++i) EXPECT_NEAR(back.Find("ctf/trefoil_A")->Number(0, i), trefoil[i], 1);
  for (int i = 0; i < 4; ++i) EXPECT_NEAR(back.Find("ctf/tetra_A")->Number(0, i), tetrafoil[i], 9);
}

TEST(Cs, TakesEachParticlesPoseFromItsLikeliestClass) {
  const ParticleTable table = Must(ReadParticleTable(
      CsFile(2, {Texts("blob/path", {"a", "a"}), Wholes("blob/idx", {0, 1}),
                 Floats("blob/psize_A", {2, 2}),
                 Floats("alignments3D_multi/pose", std::vector<double>(12), 6),
                 Floats("alignments3D_multi/shift", {1, 0, 2, 0, 3, 0, 4, 0}, 4),
                 Floats("alignments3D_multi/class_posterior", {0.1, 0.9, 0.6, 0.4}, 2)}),
      {std::nullopt, 300, 2.7, 0.1}));
  EXPECT_EQ(table.rows[0].pose.origin_x_angstrom, 4);
  EXPECT_EQ(table.rows[1].pose.origin_x_angstrom, 6);
}

TEST(Micrographs, PicksAndCtfsAreTheSameFromStarAndCs) {
  const FileHandle star = InMemory(
      "data_optics\nloop_\n_rlnOpticsGroup\n_rlnMicrographPixelSize\n_rlnVoltage\n1 1.5 200\n"
      "data_\nloop_\n_rlnMicrographName\n_rlnCoordinateX\n_rlnCoordinateY\n_rlnDefocusU\n_"
      "rlnDefocusV\n"
      "m.mrc 100 25 9000 9000\nn.mrc 0 0 5000 5000\nm.mrc 300 75 9200 9200\n");
  const FileHandle cs =
      CsFile(3, {Texts("location/micrograph_path", {"m.mrc", "n.mrc", "m.mrc"}),
                 Wholes("location/micrograph_shape", {100, 400, 100, 400, 100, 400}, 2),
                 Floats("location/center_x_frac", {0.25, 0, 0.75}),
                 Floats("location/center_y_frac", {0.25, 0, 0.75}),
                 Floats("location/micrograph_psize_A", {1.5, 1.5, 1.5}),
                 Floats("ctf/accel_kv", {200, 200, 200}), Floats("ctf/df1_A", {9000, 5000, 9200}),
                 Floats("ctf/df2_A", {9000, 5000, 9200})});
  for (const FileHandle& file : {star, cs}) {
    EXPECT_THAT(Refusal(ReadMicrographTable(file)), HasSubstr("give --spherical-aberration"));
    const MicrographTable table =
        Must(ReadMicrographTable(file, {.spherical_aberration_mm = 2, .amplitude_contrast = 0.1}));
    EXPECT_THAT(table.micrograph_of_row, testing::ElementsAre(0, 1, 0));
    const Micrograph& first = table.micrographs[0];
    EXPECT_EQ(first.pixel_angstrom, 1.5);
    EXPECT_EQ(first.ctf->defocus_v_angstrom, 9100);
    EXPECT_EQ(first.ctf->voltage_kv, 200);
    EXPECT_EQ(first.picks.at(1).x, 300);
    EXPECT_EQ(first.picks.at(1).y, 75);
  }
  EXPECT_EQ(Must(ReadPicks(star)).at(0).y, 25);
}

TEST(Micrographs, RawMoviesAreRefusedByName) {
  EXPECT_THAT(
      Refusal(ReadMicrographTable(InMemory("data_\nloop_\n_rlnMicrographMovieName\na.EER\n"))),
      HasSubstr("a.EER is a raw EER movie"));
  EXPECT_THAT(Refusal(ReadMicrographTable(CsFile(1, {Texts("movie_blob/path", {"a.tif"}),
                                                     Texts("gain_ref_blob/path", {"gain.mrc"})}))),
              HasSubstr("lack gain correction; apply gain.mrc"));
}

using RealCs = WithSharedData;

TEST_F(RealCs, AgreesWithItsStarFile) {
  const ParticleTable cs =
      Must(ReadParticleTable(Open("formats/particles/empiar10076/empiar_10076_7.cs")));
  const ParticleTable star =
      Must(ReadParticleTable(Open("formats/particles/empiar10076/empiar_10076_7.star")));
  ASSERT_EQ(cs.rows.size(), 7);
  EXPECT_EQ(cs.stacks, star.stacks);
  EXPECT_NEAR(cs.pixel_angstrom, star.pixel_angstrom, 1e-6);
  EXPECT_EQ(cs.cs->Find("uid")->Integer(0), 3806243878409217281U);
  for (int row = 0; row < 7; ++row) {
    EXPECT_EQ(cs.rows[row].section, star.rows[row].section);
    EXPECT_NEAR(CtfFunction(cs.rows[row].ctf)(0.1, 0.2), CtfFunction(star.rows[row].ctf)(0.1, 0.2),
                1e-4);
  }
  EXPECT_EQ(
      Must(ReadParticleTable(Open("formats/cs/cryosparc_J2_particles_exported.cs"))).stacks[0],
      "J1/imported/000090334788266266069_18jam15b_0345_ali_DW.mrcs");
  EXPECT_EQ(Must(ReadCs(Open("formats/cs/4k_dataset.cs"))).columns.size(), 106);
}

TEST_F(RealCs, PosesAndCtfsAgreeWithCryoDrgnsConversion) {
  struct Case {
    std::string table, poses, ctf;
    SuppliedOptics supplied;
  };
  for (const auto& [name, poses_name, ctf_name, supplied] :
       std::vector<Case>{{"cs/cryosparc_P12_J24_001_particles.cs", "pose.cs.pkl", "ctf2.pkl"},
                         {"star/FinalRefinement-OriginalParticles-PfCRT.star",
                          "pose.star.pkl",
                          "ctf1.pkl",
                          {.amplitude_contrast = 0.1}}}) {
    const ParticleTable table = Must(ReadParticleTable(Open("formats/" + name), supplied));
    const std::vector<Pose> poses = Must(ReadPoseArrays(Open("formats/pkl/" + poses_name)));
    const NpyArray ctf = Must(ReadCtfArray(Open("formats/pkl/" + ctf_name)));
    const ImageShape halved = {static_cast<int>(ctf.values[kBox] / 2),
                               static_cast<int>(ctf.values[kBox] / 2),
                               static_cast<int>(poses.size())};
    const ParticleTable listed =
        Must(ListImages("s", std::array{NamedStack{"s", halved}}, {}, &ctf));
    EXPECT_NEAR(listed.pixel_angstrom, 2 * table.pixel_angstrom, 1e-5);
    ASSERT_EQ(poses.size(), table.rows.size());
    for (size_t i = 0; i < poses.size(); ++i) {
      const ParticleRow& row = table.rows[i];
      ASSERT_LT(Mismatch(row.pose, poses[i]), 2e-6);
      ASSERT_NEAR(row.pose.origin_y_angstrom,
                  poses[i].origin_y_angstrom * halved.width * listed.pixel_angstrom, 1e-3);
      ASSERT_NEAR(CtfFunction(row.ctf)(0.05, 0.08), CtfFunction(listed.rows[i].ctf)(0.05, 0.08),
                  1e-3);
    }
  }
}

}  // namespace
}  // namespace thaw::io
