#include "worker/io/trajectory.h"

#include <cmath>
#include <random>

#include "absl/strings/str_format.h"
#include "gmock/gmock.h"
#include "proto/models.pb.h"
#include "tests/support/files.h"
#include "tests/support/local_job.h"
#include "worker/io/numbers.h"
#include "worker/stages/models/model_order.h"
#include "worker/stages/models/model_set.h"

namespace thaw::models {
namespace {

using io::Position;
using testing::HasSubstr;
using Positions = std::vector<Position>;

struct Surveyed {
  ModelSet set;
  std::vector<Positions> models;
};
THAW_FIELDS(Surveyed, set, models)

absl::Status SurveyTask(const ModelOptions& options, TaskContext& context) {
  Surveyed surveyed;
  THAW_ASSIGN_OR_RETURN(surveyed.set,
                        SurveyModels(options, context.inputs(),
                                     {.box_pixels = 100, .pixel_angstrom = 2, .is_path = true}));
  THAW_ASSIGN_OR_RETURN(const ModelFile file,
                        ModelFile::Read(context.inputs(), options.models(0), surveyed.set.reading));
  for (int i = 0; file.kind == ModelKind::kAtoms && i < file.count(); ++i) {
    THAW_ASSIGN_OR_RETURN(const std::vector<io::Atom> atoms, file.Atoms(i));
    std::ranges::transform(atoms, std::back_inserter(surveyed.models.emplace_back()),
                           &io::Atom::position_angstrom);
  }
  context.Result("surveyed", Pack(surveyed));
  return absl::OkStatus();
}

absl::StatusOr<Surveyed> Survey(ModelOptions options, const std::vector<std::string>& models,
                                const std::map<std::string, std::string>& files = {}) {
  Registry registry;
  registry.Add({.name = "survey"}, SurveyTask);
  options.mutable_models()->Add(models.begin(), models.end());
  THAW_ASSIGN_OR_RETURN(const LocalJobResult result,
                        RunLocalJob(registry, "survey", options, {.files = files}));
  return Unpack<Surveyed>({{"surveyed", Blob(result.files.at("surveyed"))}}, "surveyed");
}

double Rmsd(const Positions& a, const Positions& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i)
    sum += std::pow(std::hypot(a[i][0] - b.at(i)[0], a[i][1] - b[i][1], a[i][2] - b[i][2]), 2);
  return std::sqrt(sum / a.size());
}

// With a cell of edges (110, 0, 0), (55, 95.26, 0) and (0, 0, 120).
std::string Dcd(const std::vector<Positions>& frames) {
  std::string bytes;
  const auto record = [&]<typename T>(const std::vector<T>& values) {
    const std::array length = {static_cast<int32_t>(values.size() * sizeof(T))};
    io::AppendBytes<int32_t>(length, bytes);
    io::AppendBytes<T>(values, bytes);
    io::AppendBytes<int32_t>(length, bytes);
  };
  std::vector<int32_t> header(21);
  header[0] = io::Load<int32_t>("CORD", false);
  header[11] = 1;
  header[20] = 24;
  record(header);
  record(std::vector<int32_t>{0});
  record(std::vector<int32_t>{static_cast<int32_t>(frames[0].size())});
  for (const Positions& frame : frames) {
    record(std::vector<double>{110, 60, 110, 90, 90, 120});
    for (int axis = 0; axis < 3; ++axis) {
      std::vector<float> values(frame.size());
      for (size_t i = 0; i < frame.size(); ++i) values[i] = frame[i][axis];
      record(values);
    }
  }
  return bytes;
}

TEST(Trajectory, FramesComeWholeDryAndSuperposed) {
  // Two coiled chains side by side, between a water and a magnesium ion.
  Positions protein(800);
  std::string gro = "title\n802\n    1SOL     OW    1   0.000   0.000   0.000\n";
  std::string psf = "PSF\n\n802 !NATOM\n1 W 1 TIP3 OH2 OT 0 16 0\n";
  for (int i = 0; i < 800; ++i) {
    const float turn = 0.3F * (i % 400);
    protein[i] = {12 * std::cos(turn) + (i < 400 ? -14.0F : 14.0F), 12 * std::sin(turn),
                  0.5F * turn - 30};
    absl::StrAppendFormat(&gro, "%5dALA     CA%5d%8.3f%8.3f%8.3f\n", i + 2, i + 2,
                          protein[i][0] / 10, protein[i][1] / 10, protein[i][2] / 10);
    absl::StrAppendFormat(&psf, "%d %s %d ALA CA CT1 0 12 0\n", i + 2, i < 400 ? "PROA" : "PROB",
                          i + 2);
  }
  gro += "  802MG      MG  802   0.000   0.000   0.000\n 11 11 12\n";
  psf += "802 I 1 MG MG MG 2 24 0\n";
  std::mt19937 random(1);
  std::vector<Positions> frames(6, Positions(802));
  for (Positions& frame : frames) {
    const float angle = random() % 7;
    const float shift = random() % 100;
    for (int i = 0; i < 800; ++i) {
      const auto [x, y, z] = protein[i];
      const auto cells = [&] { return static_cast<float>(random() % 3) - 1; };
      const float b = cells();
      frame[i + 1] = {x * std::cos(angle) - z * std::sin(angle) + 110 * cells() + 55 * b,
                      y + shift + 95.2628F * b,
                      x * std::sin(angle) + z * std::cos(angle) + 120 * cells()};
    }
  }
  const std::map<std::string, std::string> files = {{"t.dcd", Dcd(frames)},
                                                    {"t.gro", gro},
                                                    {"t.psf", psf},
                                                    {"short.dcd", Dcd({protein})},
                                                    {"cut.dcd", Dcd(frames).substr(0, 20000)}};
  ModelOptions options;
  EXPECT_THAT(Refusal(Survey(options, {"t.dcd"}, files)), HasSubstr("--topology"));
  options.set_topology("t.gro");
  for (const Positions& model : Must(Survey(options, {"t.dcd"}, files)).models)
    EXPECT_LT(Rmsd(protein, model), 0.01);
  EXPECT_THAT(Refusal(Survey(options, {"short.dcd"}, files)),
              HasSubstr("has 800 atoms, but its topology t.gro has 802"));
  EXPECT_THAT(Refusal(Survey(options, {"cut.dcd"}, files)), HasSubstr("cut short at frame 3"));

  options.set_topology("t.psf");
  options.set_stride(5);
  options.set_atoms("segid PROB and not resid 402-411");
  const Surveyed part = Must(Survey(options, {"t.dcd"}, files));
  EXPECT_EQ(part.set.entries.at(1).name, "t.dcd#6");
  EXPECT_EQ(part.models.at(1).size(), 390);
  EXPECT_LT(Rmsd(part.models[0], part.models[1]), 0.01);
}

TEST(Assembly, IsBuiltUnaskedOnlyIfTheFileIsItsUnit) {
  const std::string header =
      "REMARK 350 BIOMOLECULE: 1\nREMARK 350 APPLY THE FOLLOWING TO CHAINS: A\n"
      "REMARK 350   BIOMT1   1  1 0 0 0\nREMARK 350   BIOMT2   1  0 1 0 0\nREMARK 350   BIOMT3   1 "
      " 0 0 1 0\n"
      "REMARK 350   BIOMT1   2  -1 0 0 0\nREMARK 350   BIOMT2   2  0 -1 0 0\nREMARK 350   BIOMT3   "
      "2  0 0 1 0\n";
  const auto atom = [](char chain, double x) {
    return absl::StrFormat("ATOM      1  CA  ALA %c%4.0f    %8.3f   1.000   1.000\n", chain, x, x);
  };
  const auto count = [&](const std::string& atoms, const char* assembly = nullptr) {
    ModelOptions options;
    if (assembly != nullptr) options.set_assembly(assembly);
    return Must(Survey(options, {"m"}, {{"m", header + atoms}})).models.at(0).size();
  };
  EXPECT_EQ(count(atom('A', 10)), 2);
  EXPECT_EQ(count(atom('A', 10), "none"), 1);
  EXPECT_EQ(count(atom('A', 10) + Replaced(atom('A', -10), " 1.000", "-1.000")), 2);
  EXPECT_EQ(count(atom('A', 10) + atom('B', 20) + atom('B', 30)), 3);
  EXPECT_EQ(count(atom('A', 10) + atom('B', 20) + atom('B', 30), "1"), 2);
}

TEST(Assembly, ACrystalOfSeveralMoleculesGivesTheFirst) {
  const auto molecule = [](int number, const char* chains) {
    return absl::StrCat("REMARK 350 BIOMOLECULE: ", number,
                        "\nREMARK 350 APPLY THE FOLLOWING TO CHAINS: ", chains,
                        "\nREMARK 350   BIOMT1   1  1 0 0 0\nREMARK 350   BIOMT2   1  0 1 0 0\n"
                        "REMARK 350   BIOMT3   1  0 0 1 0\n");
  };
  const auto count = [](const std::string& header, const ModelOptions& options = {}) {
    const std::string atoms =
        "ATOM      1  CA  ALA A   1      10.000   1.000   1.000\n"
        "ATOM      2  CA  ALA B   1      20.000   1.000   1.000\n"
        "ATOM      3  CA  ALA B   2      24.000   1.000   1.000\n";
    return Must(Survey(options, {"m"}, {{"m", header + atoms}})).models.at(0).size();
  };
  const std::string apart = molecule(1, "A") + molecule(2, "B");
  EXPECT_EQ(count(apart), 1);
  EXPECT_EQ(count(molecule(1, "A")), 3);  // Someone has added B.
  EXPECT_EQ(count(apart + molecule(3, "A, B")), 3);
  ModelOptions options;
  options.set_atoms("chain B");
  EXPECT_EQ(count(apart, options), 2);
}

TEST(LikelierOrder, RestoresAnyShuffledArc) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 50; ++trial) {
    std::vector<std::vector<float>> arc(3 + trial);
    float angle = 0;
    for (auto& point : arc) {
      angle += (2.0F + random() % 3) / arc.size();
      point = {std::cos(angle), std::sin(angle), angle};
    }
    ASSERT_THAT(LikelierOrder(arc), testing::IsEmpty());
    const int moved = 1 + random() % (arc.size() - 1);
    std::swap(arc[moved], arc[moved == arc.size() - 1 ? moved - 1 : 0]);
    if (arc.size() < 6) continue;  // Three points in uneven steps leave doubt.
    const std::vector<int> order = LikelierOrder(arc);
    ASSERT_EQ(order.size(), arc.size()) << trial;
    const auto along = [&](int index) { return arc[index][2]; };
    EXPECT_TRUE(std::ranges::is_sorted(order, {}, along) ||
                std::ranges::is_sorted(order, std::greater(), along));
  }
}

TEST(Path, OutOfOrderIsDescribedUnlessKept) {
  std::map<std::string, std::string> files;
  for (const auto& [name, x] : {std::pair("shut", 0), {"ajar", 3}, {"open", 6}})
    files[name] = absl::StrFormat("0 0 0 3 1\n%d 30 0 3 1\n", x);
  ModelOptions options;
  EXPECT_EQ(Must(Survey(options, {"open", "ajar", "shut"}, files)).set.disorder, "");
  EXPECT_THAT(Must(Survey(options, {"ajar", "open", "shut"}, files)).set.disorder,
              HasSubstr("order is open ajar shut"));
  options.set_keep_order(true);
  EXPECT_EQ(Must(Survey(options, {"ajar", "open", "shut"}, files)).set.disorder, "");
}

using RealTrajectory = WithSharedData;

TEST_F(RealTrajectory, AdenylateKinaseOpens) {
  ModelOptions options;
  options.set_topology(Path("formats/models/adk_closed.pdb"));
  options.set_atoms("name CA");
  options.set_stride(8);
  const Surveyed surveyed = Must(Survey(options, {Path("formats/trajectories/adk_dims.dcd")}));
  ASSERT_EQ(surveyed.models.size(), 13);
  EXPECT_NEAR(Rmsd(surveyed.models[0], surveyed.models[12]), 6.8135, 1e-3);  // As MDAnalysis finds.
  EXPECT_EQ(surveyed.set.disorder, "");
}

TEST_F(RealTrajectory, TheLastFrameMatchesAnIndependentReader) {
  struct Case {
    std::string name;
    int64_t frames, atoms;
    std::array<double, 3> mean;  // Weighted by 1, 2, 3, 1, ..., so that order counts.
  };
  for (const auto& [name, frames, atoms, mean] :
       std::vector<Case>{{"adk_dims.dcd", 98, 3341, {0.278352, -0.466788, -0.030588}},
                         {"mrmd_h2so4-32bit-be.dcd", 50, 7, {-2.120116, -0.705996, -0.425050}},
                         {"cobrotoxin.xtc", 3, 19385, {52.958596, 52.940147, 52.989007}},
                         {"test.xtc", 5, 5, {182.400007, 211.200004, 240.000000}}}) {
    const auto trajectory = Must(io::OpenTrajectory(Open("formats/trajectories/" + name)));
    ASSERT_EQ(trajectory->frame_count(), frames);
    const Positions positions = Must(trajectory->Read(frames - 1)).positions_angstrom;
    ASSERT_EQ(positions.size(), atoms);
    for (int axis = 0; axis < 3; ++axis) {
      double sum = 0;
      for (int64_t i = 0; i < atoms; ++i) sum += positions[i][axis] * (1.0 + i % 3) / atoms;
      EXPECT_NEAR(sum, mean[axis], 2e-5) << name;
    }
  }
}

}  // namespace
}  // namespace thaw::models
