#include "worker/stages/path/path.h"

#include <random>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "proto/path.pb.h"
#include "tests/support/files.h"
#include "tests/support/local_job.h"
#include "worker/io/beads.h"
#include "worker/io/number_table.h"
#include "worker/io/structure_text.h"
#include "worker/stages/path/frames.h"
#include "worker/stages/path/hinge.h"

namespace thaw::path {
namespace {

using Files = std::map<std::string, std::string>;

// Two helices of 30 residues in one chain, which meet at the origin. The second swings about z.
std::vector<io::Atom> Elbow(double swing_degrees) {
  std::vector<io::Atom> atoms;
  const float angle = Radians(200 - swing_degrees);
  for (int residue = 1; residue <= 60; ++residue) {
    for (const char* name : {"N", "CA", "CB"}) {
      const float phase = Radians(100 * residue) + (name[0] == 'N' ? 0.5 : 0);
      const float radius = name[1] == 'B' ? 3.6 : 2.3;
      Vector3 at{1.5F * std::abs(residue - 30.5F) + 1, radius * std::cos(phase),
                 radius * std::sin(phase)};
      if (residue > 30) {
        at = {at.x * std::cos(angle) - at.y * std::sin(angle),
              at.x * std::sin(angle) + at.y * std::cos(angle), at.z};
      }
      atoms.push_back({.position_angstrom = PositionOf(at),
                       .atomic_number = static_cast<uint8_t>(name[0] == 'N' ? 7 : 6),
                       .amino_acid = 'A',
                       .chain = {'A'},
                       .residue = residue,
                       .name = io::ShortNameOf(name),
                       .residue_name = io::ShortNameOf(residue % 3 == 0 ? "SER" : "ALA")});
    }
  }
  return atoms;
}

// The same molecule, somewhere else.
std::vector<io::Atom> Tumbled(std::vector<io::Atom> atoms, double degrees) {
  for (io::Atom& atom : atoms) {
    atom.position_angstrom = PositionOf(
        RotationOf({degrees, 70, 10}) * VectorOf(atom.position_angstrom) + Vector3{40, -7, 3});
  }
  return atoms;
}

absl::StatusOr<LocalJobResult> RunPath(PathOptions options, const std::vector<std::string>& models,
                                       Files files = {}) {
  Registry registry;
  RegisterPath(registry);
  for (const std::string& name : models) options.add_models(name);
  return RunLocalJob(registry, "path", options, {std::move(files)});
}

std::vector<io::Atom> Node(const LocalJobResult& result, int index) {
  return Must(io::ParsePdb("", result.files.at(absl::StrFormat("nodes/%02d.pdb", index))))
      .models[0];
}

PathOptions WithNodes(int count) {
  PathOptions options;
  options.add_nodes(count);
  return options;
}

PathOptions ElbowHinge(int nodes) {
  PathOptions options = WithNodes(nodes);
  options.add_moving("resid 31-60");
  options.add_pivot("resid 30 31");
  options.add_angle_degrees(40);
  return options;
}

TEST(MorphTest, FollowsTheArcOfAHingeInEvenSteps) {
  const LocalJobResult result = Must(
      RunPath(WithNodes(5), {"a.pdb", "b.pdb"},
              {{"a.pdb", io::PdbText(Elbow(0))}, {"b.pdb", io::PdbText(Tumbled(Elbow(100), 50))}}));
  const double step = Rmsd(ShapeOf(Node(result, 0)), ShapeOf(Node(result, 1)));
  for (int m = 1; m < 5; ++m) {
    const Shape node = ShapeOf(Node(result, m));
    EXPECT_NEAR(Rmsd(ShapeOf(Node(result, m - 1)), node), step, 0.02 * step);
    // A straight line between the ends would shorten each arm by a tenth.
    const Shape start = ShapeOf(Elbow(0));
    for (const int first : {0, 102}) {
      EXPECT_LT(Rmsd({&start[first], &start[first] + 78}, {&node[first], &node[first] + 78}), 0.1)
          << m;
    }
    double nearest = HUGE_VAL;
    for (int swing = 0; swing <= 100; ++swing)
      nearest = std::min(nearest, Rmsd(ShapeOf(Elbow(swing)), node));
    EXPECT_LT(nearest, 0.3) << m;
  }
  EXPECT_LT(Rmsd(ShapeOf(Node(result, 4)), ShapeOf(Elbow(100))), 0.002);
}

TEST(MorphTest, KeepsOnlyTheAtomsThatBothStatesHave) {
  std::vector<io::Atom> first = Elbow(0);
  std::vector<io::Atom> second = Elbow(30);
  first.erase(first.begin(), first.begin() + 6);
  second.erase(second.begin() + 50);
  for (io::Atom& atom : second) atom.chain = {'X'};
  for (int i = 12; i < 15; ++i) second[i].residue_name = io::ShortNameOf("VAL");
  const LocalJobResult result =
      Must(RunPath(WithNodes(3), {"a.pdb", "b.pdb"},
                   {{"a.pdb", io::PdbText(first)}, {"b.pdb", io::PdbText(second)}}));
  for (int m = 0; m < 3; ++m) EXPECT_EQ(Node(result, m).size(), 180 - 6 - 1 - 1);
  EXPECT_TRUE(absl::StrContains(result.warnings.at(0), "only the 172 atoms"));
}

TEST(MorphTest, RefusesShiftedNumbersAndEqualStates) {
  std::vector<io::Atom> shifted = Elbow(30);
  for (io::Atom& atom : shifted) ++atom.residue;
  const Files files = {{"a.pdb", io::PdbText(Elbow(0))},
                       {"b.pdb", io::PdbText(shifted)},
                       {"c.pdb", io::PdbText(Tumbled(Elbow(0), 20))}};
  EXPECT_TRUE(absl::StrContains(Refusal(RunPath({}, {"a.pdb", "b.pdb"}, files)),
                                "residue 3 is ALA, not SER"));
  EXPECT_TRUE(absl::StrContains(Refusal(RunPath({}, {"a.pdb", "c.pdb"}, files)), "do not differ"));
  EXPECT_TRUE(absl::StrContains(Refusal(RunPath({}, {"a.pdb"}, files)), "give a second"));
}

TEST(HingeTest, OpensByDefaultAndTurnsAboutAGivenAxis) {
  const Files files = {{"a.pdb", io::PdbText(Elbow(110))}};
  EXPECT_LT(
      Rmsd(ShapeOf(Node(Must(RunPath(ElbowHinge(3), {"a.pdb"}, files)), 2)), ShapeOf(Elbow(70))),
      0.7);
  PathOptions closing = ElbowHinge(3);
  for (const double component : {0, 0, -5}) closing.add_axis(component);
  EXPECT_LT(Rmsd(ShapeOf(Node(Must(RunPath(closing, {"a.pdb"}, files)), 1)), ShapeOf(Elbow(130))),
            0.4);
  closing.set_pivot(0, "resid 99");
  EXPECT_TRUE(absl::StrContains(Refusal(RunPath(closing, {"a.pdb"}, files)), "matches none"));
}

TEST(HingeTest, AnInnerHingeIsCarriedAlong) {
  const std::vector<Hinge> hinges = {{{1, 2}, {0, 0, 0}, {0, 0, 1}}, {{2}, {1, 0, 0}, {0, 1, 0}}};
  const Shape turned = Turned({{0, 0, 0}, {1, 0, 0}, {2, 0, 0}}, hinges, std::array{90.0, 90.0});
  EXPECT_LT(MeanSquareDistance(turned, {{0, 0, 0}, {0, 1, 0}, {0, 1, -1}}), 1e-10);
}

TEST(HingeTest, TwoHingesMakeAGridWhoseSecondIndexRunsFastest) {
  PathOptions options = ElbowHinge(2);
  options.add_nodes(3);
  options.add_moving("resid 1-10");
  options.add_pivot("resid 11");
  options.add_angle_degrees(-30);
  for (const double component : {0, 0, 1, 0, 1, 0}) options.add_axis(component);
  const LocalJobResult result =
      Must(RunPath(options, {"a.pdb"}, {{"a.pdb", io::PdbText(Elbow(90))}}));
  EXPECT_TRUE(absl::StrContains(result.files.at("nodes.csv"),
                                "\n4,nodes/01_01.pdb,turned by 40 and -15 degrees,"));
}

// It swings to and fro at random, tumbling, and spends half its time near 15 degrees.
class TrajectoryTest : public testing::Test {
 protected:
  TrajectoryTest() {
    std::mt19937 random(1);
    std::uniform_real_distribution<double> uniform(0, 60);
    for (int frame = 0; frame < 300; ++frame) {
      swings.push_back(frame < 2        ? 60 * frame
                       : frame % 2 == 0 ? uniform(random)
                                        : 12 + uniform(random) / 10);
      files["md.pdb"] += io::PdbText(Tumbled(Elbow(60 + swings.back()), frame));
    }
  }

  static void ExpectEvenSteps(const LocalJobResult& result, double whole, const auto& step) {
    for (int m = 1; m < 5; ++m) {
      EXPECT_NEAR(step(ShapeOf(Node(result, m - 1)), ShapeOf(Node(result, m))), whole / 4,
                  whole / 25)
          << m;
    }
  }

  std::vector<double> swings;
  Files files;
};

TEST_F(TrajectoryTest, GivesEvenNodesAndItsOwnProfile) {
  const LocalJobResult result = Must(RunPath(WithNodes(5), {"md.pdb"}, files));
  ExpectEvenSteps(result, Rmsd(ShapeOf(Elbow(60)), ShapeOf(Elbow(120))), Rmsd);
  EXPECT_LT(Rmsd(ShapeOf(Node(result, 0)), ShapeOf(Elbow(60))), 0.2);
  const io::NumberTable profile =
      Must(io::ReadNumberTable(InMemory(result.files.at("reference.csv"))));
  for (int m = 0; m < 5; ++m) {
    const auto near =
        std::ranges::count_if(swings, [&](double swing) { return std::lround(swing / 15) == m; });
    EXPECT_NEAR(profile.values[4 * m + 3], near, 7) << m;
  }
}

TEST_F(TrajectoryTest, TakesADistanceAndClusters) {
  PathOptions options = WithNodes(5);
  options.add_distance("resid 1");
  options.add_distance("resid 60");
  options.set_cluster_angstrom(0.1);
  const auto growth = [](const Shape& a, const Shape& b) {
    return Length(VectorOf(b[1]) - VectorOf(b[178])) - Length(VectorOf(a[1]) - VectorOf(a[178]));
  };
  ExpectEvenSteps(Must(RunPath(options, {"md.pdb"}, files)),
                  growth(ShapeOf(Elbow(120)), ShapeOf(Elbow(60))), growth);
  options.set_cluster_angstrom(30);
  EXPECT_TRUE(
      absl::StrContains(Refusal(RunPath(options, {"md.pdb"}, files)), "1 clusters cannot give 5"));
}

TEST(FramesTest, ClustersTakeTheBestConnectedFrameFirst) {
  std::vector<Shape> frames;
  for (const float x : {0.0F, 0.9F, 1.8F, 2.7F, 2.75F, 9.0F}) frames.push_back({{x, 0, 0}});
  EXPECT_EQ(ClusterCentres(frames, 1), (std::vector{2, 0, 5}));
}

TEST(FramesTest, PathVariableFollowsItsFormula) {
  const auto rod = [](float length) {
    return Shape{{-length, 0, 0}, {length, 0, 0}, {0, 9, 0}, {0, -9, 0}};
  };
  // The squared RMSDs are half the squared differences: 0.125, 0.125 and 1.125.
  const auto [s, z] = PlaceOnPath(rod(4.5), std::vector{rod(4), rod(5), rod(6)}, 2);
  const double far = std::exp(-2.0);
  EXPECT_NEAR(s, (0.5 + far) / (2 + far), 1e-5);
  EXPECT_NEAR(z, 0.125 - std::log(2 + far) / 2, 1e-5);
}

TEST(BeltTest, IsOneEvenDiscAroundEveryNode) {
  PathOptions options = ElbowHinge(2);
  options.set_belt("resid 1-20");
  options.set_belt_radius_angstrom(30);
  options.set_belt_thickness_angstrom(20.7);
  const LocalJobResult result =
      Must(RunPath(options, {"a.pdb"}, {{"a.pdb", io::PdbText(Elbow(50))}}));
  const std::string first = result.files.at("nodes/00.txt");
  const std::string last = result.files.at("nodes/01.txt");
  EXPECT_EQ(first.substr(first.find("# The belt")), last.substr(last.find("# The belt")));
  const std::vector<io::Bead> beads = Must(io::ParseBeads("", first));
  double electrons = 0;
  for (const io::Bead& bead : std::span(beads).subspan(60)) {
    const auto [x, y, z] = bead.position_angstrom;
    electrons += bead.weight;
    ASSERT_NEAR(x, 31, 11);  // The helix lies along x.
    ASSERT_NEAR(std::hypot(y, z), 16.5, 14);
  }
  EXPECT_NEAR(electrons / (kPi * (30 * 30 - 6 * 6) * 20.7), 0.75 * 0.54, 0.025);
}

TEST(StructureTextTest, ReadsBackInBothFormats) {
  std::vector<io::Atom> atoms = Elbow(0);
  atoms.push_back({.position_angstrom = {1, 2, -300},
                   .atomic_number = 20,
                   .chain = {'B'},
                   .residue = -7,
                   .name = {'C', 'A'},
                   .residue_name = {'C', 'A'}});
  atoms.push_back({.atomic_number = 8,
                   .chain = {'B'},
                   .residue = 5,
                   .name = {'O', '3', '\''},
                   .residue_name = {'P', 'O', 'P', 'C'}});
  const auto expect_same = [&](const io::Structure& read) {
    ASSERT_EQ(read.models[0].size(), atoms.size());
    EXPECT_LT(MeanSquareDistance(ShapeOf(read.models[0]), ShapeOf(atoms)), 1e-6);
    const auto identity = [](const io::Atom& atom) {
      return std::tuple(atom.atomic_number, atom.chain, atom.residue, atom.name, atom.residue_name);
    };
    EXPECT_TRUE(std::ranges::equal(read.models[0], atoms, {}, identity, identity));
  };
  ASSERT_TRUE(io::FitsPdb(atoms));
  expect_same(Must(io::ParsePdb("", io::PdbText(atoms))));
  atoms.back().chain = {'A', 'x', '2'};
  ASSERT_FALSE(io::FitsPdb(atoms));
  expect_same(Must(io::ParseMmcif("", io::MmcifText(atoms))));
}

using RealMorphTest = WithSharedData;

TEST_F(RealMorphTest, AdenylateKinaseKeepsItsLidAndItsBonds) {
  PathOptions options = WithNodes(3);
  options.set_atoms("name CA and chain A");
  const LocalJobResult result =
      Must(RunPath(options, {Path("conformations/1ake.pdb"), Path("conformations/4ake.pdb")}));
  const Shape closed = ShapeOf(Node(result, 0));
  const Shape middle = ShapeOf(Node(result, 1));
  ASSERT_EQ(middle.size(), 214);
  EXPECT_NEAR(Rmsd(closed, ShapeOf(Node(result, 2))), 7.1, 0.1);
  EXPECT_LT(Rmsd({&closed[121], &closed[159]}, {&middle[121], &middle[159]}), 0.35);
  for (int i = 1; i < 214; ++i) {
    EXPECT_NEAR(Length(VectorOf(middle[i]) - VectorOf(middle[i - 1])), i == 86 ? 3 : 3.8, 0.2)
        << i;  // One is cis.
  }
}

}  // namespace
}  // namespace thaw::path
