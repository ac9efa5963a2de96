#include <cmath>
#include <numeric>

#include "absl/strings/str_format.h"
#include "gmock/gmock.h"
#include "tests/worker/stages/domains/trimer.h"
#include "worker/compute/sliced_wasserstein.h"
#include "worker/io/structure.h"
#include "worker/io/text.h"
#include "worker/stages/domains/measure.h"

namespace thaw::domains {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

constexpr double kRiseReads = 15 / std::numbers::sqrt3;

io::PlacedMap MaskIn(const LocalJobResult& result, const std::string& name) {
  return Must(io::ReadPlacedMap(io::FileFromString(name, result.files.at(name))));
}

// The share of a mask's mass that lies where the domain has most of the density.
double Purity(const Volume& mask, const Volume& domain, const Volume& whole) {
  double inside = 0;
  for (size_t i = 0; i < mask.values.size(); ++i) {
    if (domain.values[i] > whole.values[i] / 2) inside += mask.values[i];
  }
  return inside / std::reduce(mask.values.begin(), mask.values.end(), 0.0);
}

TEST(Domains, AShiftReadsItsLengthOverRootThree) {
  TrimerJob job;
  const std::vector<float> rises = {0, 0.2F, 1};
  for (const float rise : rises)
    job.AddMap(absl::StrCat(rise, ".mrc"), MapOf(Trimer({rise, 0, 0})));
  const LocalJobResult result = Must(job.Run());
  const std::vector<double> distances = ArrayIn(result, "distances.npy");
  ASSERT_EQ(distances.size(), 9);
  for (size_t i = 0; i < 9; ++i) {
    const double expected = std::abs(rises[i / 3] - rises[i % 3]) * kRiseReads;
    EXPECT_NEAR(distances[i], expected, 0.1 * expected);
    EXPECT_LT(ArrayIn(result, "noise_floors.npy")[i], 0.3);
  }
  EXPECT_GT(
      Purity(MaskIn(result, "masks/1.mrc").volume, MapOf(Head(0, 1)), MapOf(Trimer({1, 0, 0}))),
      0.99);
}

TEST(Domains, ATightMaskTakesInItsRim) {
  TrimerJob job;
  Volume core = MapOf(Head(0, 0));
  const float level = std::ranges::max(core.values) / 2;
  for (float& value : core.values) value = value > level;
  job.Add("A.mrc", core);
  job.transfer().add_maps("reference.mrc");
  job.AddMap("up.mrc", MapOf(Trimer({1, 0, 0})));
  EXPECT_NEAR(ArrayIn(Must(job.Run()), "distances.npy")[1], kRiseReads, 0.05 * kRiseReads);
}

TEST(Domains, APartnerThatOneMapLacksDoesNotDrawTheMask) {
  const auto bound = [](Beads beads, const Vector3& site) {
    for (int i = 0; i < 12; ++i) {
      beads.push_back(site + TurnAbout({0, 1, 0}, 2.4F * i) * Vector3{5, i - 5.5F, 0});
    }
    return MapOf(beads, 40);
  };
  const Beads up = Trimer({1, 0, 0});
  TrimerJob job;
  job.transfer().add_maps("reference.mrc");
  job.AddMap("beyond.mrc", bound(up, {35, 0, 38}));
  job.AddMap("beside.mrc", bound(up, {28, 16, 10}));
  const std::vector<double> distances = ArrayIn(Must(job.Run()), "distances.npy");
  for (const int map : {1, 2}) EXPECT_NEAR(distances[map], kRiseReads, 0.1 * kRiseReads) << map;

  TrimerJob reverse;
  reverse.Add("reference.mrc", bound(Trimer({0, 0, 0}), {-22, 0, 28}));
  reverse.transfer().add_maps("reference.mrc");
  reverse.AddMap("up.mrc", MapOf(up, 40));
  EXPECT_NEAR(ArrayIn(Must(reverse.Run()), "distances.npy")[1], kRiseReads, 0.1 * kRiseReads);
}

TEST(Domains, NamesStatesAndDamage) {
  TrimerJob job(3);
  job.AddMap("two.mrc", MapOf(Trimer({1, 1, 0})));
  job.AddMap("=a,b.mrc", MapOf(Trimer({0.9F, 0, 0})));
  job.AddMap("x/closed.mrc", MapOf(Trimer({0, 0.1F, 0})));
  job.AddMap("y/closed.mrc", MapOf(Trimer({0, 0, 0})));
  job.AddMap("stump.mrc", MapOf(Trimer({0, 0, 0}, 3)));
  job.AddMap("empty.mrc", MapOf({}));
  const LocalJobResult result = Must(job.Run());
  const std::string& csv = result.files.at("states.csv");
  EXPECT_THAT(csv, ContainsRegex("\ntwo,[^\n]*,up,[^\n]*,up,[^\n]*,fixed,[^\n]*,two up,\n"));
  EXPECT_THAT(csv, ContainsRegex("\n\"'=a,b\",[^\n]*,up,[^\n]*,down,[^\n]*,one up,\n"));
  EXPECT_THAT(csv, ContainsRegex("\nx_closed,[^\n]*,all down,\n"));
  EXPECT_THAT(csv, ContainsRegex("\nstump,[^\n]*,damaged,[0-9]+% of the reference is missing"));
  EXPECT_THAT(csv, ContainsRegex("\nempty,[^\n]*,damaged,"));
  EXPECT_NEAR(ArrayIn(result, "distances/B.npy")[3], kRiseReads, 0.4);
  EXPECT_NEAR(ArrayIn(result, "distances.npy")[3], std::sqrt(2) * kRiseReads, 0.5);
  EXPECT_TRUE(result.files.contains("masks/C/y_closed.mrc"));
}

TEST(Domains, IgnoresNoiseScaleSamplingAndOrigin) {
  TrimerJob job;
  const auto add_placed = [&](const std::string& name, const Volume& map, double origin) {
    job.settings.files[name] = io::EncodeMrcMap(map, {origin, 52, 52});
    job.transfer().add_maps(name);
  };
  add_placed("reference.mrc", MapOf(Trimer({0, 0, 0})), 52);
  Volume noisy = MapOf(Trimer({1, 0, 0}));
  Random random(1, 0);
  for (float& value : noisy.values) value = 1000 * value - 40 + 8 * random.Normal();
  job.AddMap("noisy.mrc", noisy);
  job.AddMap("fine.mrc", MapOf(Trimer({1, 0, 0}), 104, 0.9F));
  Beads moved = Trimer({1, 0, 0});
  for (Vector3& bead : moved) bead.x -= 7;
  add_placed("cropped.mrc", MapOf(moved), 59);
  const LocalJobResult result = Must(job.Run());
  for (const int map : {1, 2, 3})
    EXPECT_NEAR(ArrayIn(result, "distances.npy")[map], kRiseReads, 0.4);
  EXPECT_EQ(MaskIn(result, "masks/cropped.mrc").origin_angstrom[0], 59);
  EXPECT_GT(Purity(MaskIn(result, "masks/fine.mrc").volume, MapOf(Head(0, 1), 104, 0.9F),
                   MapOf(Trimer({1, 0, 0}), 104, 0.9F)),
            0.98);
}

// The heads are residues 1 to 4 of chains A, B and C.
std::string TrimerPdb(float offset_angstrom) {
  const Beads beads = Trimer({0, 0, 0});
  std::string pdb;
  for (size_t i = 0; i < beads.size(); ++i) {
    absl::StrAppendFormat(&pdb,
                          "ATOM  %5d  CA  ALA %c%4d    %8.3f%8.3f%8.3f  1.00  0.00           C\n",
                          i + 1, 'A' + i / 16, i % 16 + 1, beads[i].x + offset_angstrom,
                          beads[i].y + offset_angstrom, beads[i].z + offset_angstrom);
  }
  return pdb;
}

TrimerJob ResidueJob(const std::string& ranges, float offset_angstrom = 0) {
  TrimerJob job(0);
  job.settings.files["model.pdb"] = TrimerPdb(offset_angstrom);
  job.transfer().set_model("model.pdb");
  job.transfer().add_residues(ranges);
  job.transfer().add_maps("reference.mrc");
  job.AddMap("up.mrc", MapOf(Trimer({0, 1, 0})));
  return job;
}

TEST(Domains, TakesResiduesInEitherFrame) {
  EXPECT_NEAR(ArrayIn(Must(ResidueJob("B:1-4").Run()), "distances.npy")[1], kRiseReads, 0.4);
  EXPECT_NEAR(ArrayIn(Must(ResidueJob("/B:1–2, 3,4", 48).Run()), "distances.npy")[1], kRiseReads,
              0.4);
  EXPECT_THAT(Refusal(ResidueJob("B:1-4", 25).Run()), HasSubstr("fit it to that map"));
  EXPECT_THAT(Refusal(ResidueJob("D:1-4").Run()), HasSubstr("no residue 1-4 in chain"));
  EXPECT_THAT(Refusal(ResidueJob("B:1-x").Run()), HasSubstr("is not a residue number"));
}

TEST(Domains, ThePapersMethodSeesTheMotion) {
  TrimerJob job = ResidueJob("B:1-4");
  job.transfer().set_preset(DomainTransferOptions::PAPER);
  job.transfer().set_bin(1);
  job.transfer().set_dust(10);
  const double distance = ArrayIn(Must(job.Run()), "distances.npy")[1];
  EXPECT_GT(distance, 0.6 * kRiseReads);
  EXPECT_LT(distance, 1.1 * kRiseReads);
}

TEST(Domains, RefusesBadInput) {
  const auto refusal = [](const auto& spoil) {
    TrimerJob job;
    job.AddMap("map.mrc", MapOf(Trimer({0, 0, 0})));
    spoil(job);
    return Refusal(job.Run());
  };
  EXPECT_THAT(refusal([](TrimerJob& job) { job.transfer().clear_mask(); }),
              HasSubstr("Give --mask"));
  EXPECT_THAT(refusal([](TrimerJob& job) { job.transfer().clear_maps(); }),
              HasSubstr("Give --maps"));
  EXPECT_THAT(refusal([](TrimerJob& job) { job.Add("A.mrc", MapOf({{-40, -40, -40}})); }),
              HasSubstr("covers none"));
  EXPECT_THAT(refusal([](TrimerJob& job) { job.transfer().add_names("../x"); }),
              HasSubstr("cannot name"));
  EXPECT_THAT(refusal([](TrimerJob& job) { job.Add("map.mrc", MapOf({}, 32, 1)); }),
              HasSubstr("--pixel-size"));
  EXPECT_THAT(refusal([](TrimerJob& job) { job.Add("map.mrc", MapOf({})); }),
              HasSubstr("No map matches"));
  EXPECT_THAT(
      refusal([](TrimerJob& job) { job.transfer().add_mask(job.Add("B.mrc", MapOf(Head(0, 0)))); }),
      HasSubstr("within another"));
}

class RealStructures : public WithSharedData {
 protected:
  // The whole spike, and the receptor-binding domain of chain B.
  static std::array<Volume, 2> Spike(const std::string& prefix) {
    Beads all;
    Beads domain;
    for (const char* chain : {"A", "B", "C"}) {
      const std::string text = Must(io::ReadText(Open("conformations/" + prefix + chain + ".pdb")));
      const io::Structure structure = Must(io::ParsePdb(prefix, text));
      for (const io::Atom& atom : structure.models[0]) {
        const auto [x, y, z] = atom.position_angstrom;
        all.push_back({x - 210, y - 210, z - 210});
        if (atom.chain[0] == 'B' && atom.residue >= 330 && atom.residue <= 528) {
          domain.push_back(all.back());
        }
      }
    }
    return {MapOf(all, 64, 3.6F), MapOf(domain, 64, 3.6F)};
  }
};

TEST_F(RealStructures, FollowsTheSpikesRaisedDomain) {
  const auto [closed, down] = Spike("6vxx_closed_chain");
  const auto [open, up] = Spike("6vyb_open_chain");
  TrimerJob job;
  job.transfer().clear_points();
  job.AddMap("reference.mrc", closed);
  job.Add("A.mrc", down);
  job.AddMap("open.mrc", open);
  const LocalJobResult result = Must(job.Run());
  const auto quantiles = [](const Volume& map) {
    return SlicedQuantiles(PositiveCells({64, 1, 3.6F}, map.values), EvenDirections());
  };
  const double truth = SlicedDistance(quantiles(down), quantiles(up));
  EXPECT_NEAR(ArrayIn(result, "distances.npy")[1], truth, 0.1 * truth);
  EXPECT_LT(ArrayIn(result, "noise_floors.npy")[1], 0.1 * truth);
  EXPECT_GT(Purity(MaskIn(result, "masks/open.mrc").volume, up, open), 0.95);
  EXPECT_THAT(result.files.at("states.csv"), ContainsRegex("\nopen,[^\n]*,one up,\n"));
}

TEST_F(RealStructures, KeepsAChaperoninsRingApartFromTheOther) {
  const Volume closed = Must(io::ReadMrcMap(Open("conformations/mmcpn_closed_emd5138_64.mrc")));
  Volume ring = closed;
  for (size_t i = 0; i < ring.values.size(); ++i) ring.values[i] = 2 * i >= ring.values.size();
  TrimerJob job;
  job.transfer().clear_points();
  job.AddMap("reference.mrc", closed);
  job.Add("A.mrc", ring);
  job.transfer().add_maps(Path("conformations/mmcpn_open_emd5140_64.mrc"));
  const LocalJobResult result = Must(job.Run());
  EXPECT_THAT(result.files.at("states.csv"), ContainsRegex("\nmmcpn_open[^\n]*,one up,\n"));
  EXPECT_GT(Purity(MaskIn(result, "masks/mmcpn_open_emd5140_64.mrc").volume, ring, ring), 0.95);
  EXPECT_THAT(result.warnings, testing::ElementsAre(HasSubstr("exactly 1 A")));
}

}  // namespace
}  // namespace thaw::domains
