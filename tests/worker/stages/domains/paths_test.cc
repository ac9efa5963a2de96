#include <cmath>

#include "gmock/gmock.h"
#include "tests/worker/stages/domains/trimer.h"
#include "worker/io/landscape_index.h"
#include "worker/stages/domains/turned_average.h"

namespace thaw::domains {
namespace {

using Raised = std::array<float, 3>;

// Paths from one up to two up, by way of each middle state, with falling representativity.
LocalJobResult Follow(const std::vector<Raised>& middles) {
  TrimerJob job(2);
  io::LandscapeIndex index;
  const auto add = [&](const std::string& name, const Raised& raised) {
    return job.Add(name + ".mrc", MapOf(Trimer(raised)));
  };
  index.volumes = {add("one", {1, 0, 0}), add("two", {1, 1, 0}), add("none", {0, 0, 0})};
  for (const Raised& middle : middles) {
    const int number = index.paths.size() + 1;
    const std::string name = absl::StrCat("path", number);
    // Backwards, since a path has no direction.
    index.paths.push_back(
        {name,
         1.0 / number,
         1.0 / number,
         number < 3,
         {{0, 1, "two.mrc"}, {5, 1.0 * number, add(name, middle)}, {10, 1, "one.mrc"}}});
  }
  job.settings.files["landscape.json"] = io::EncodeLandscapeIndex(index);
  job.transfer().set_landscape("landscape.json");
  return Must(job.Run());
}

TEST(DomainPaths, NamesMustBeFitForFolders) {
  const auto refusal = [](const std::string& second) {
    const std::vector<io::LandscapeIndex::Frame> frames = {{0, 1, "a.mrc"}, {1, 1, "b.mrc"}};
    const io::LandscapeIndex index{
        .paths = {{.name = "p", .frames = frames}, {.name = second, .frames = frames}}};
    return std::string(
        io::ReadLandscapeIndex(io::FileFromString("l", io::EncodeLandscapeIndex(index)))
            .status()
            .message());
  };
  EXPECT_EQ(refusal("q"), "");
  EXPECT_THAT(refusal("p"), testing::HasSubstr("used twice"));
  EXPECT_THAT(refusal({"q\0", 2}), testing::HasSubstr("control character"));
}

TEST(DomainPaths, ReportsARouteThroughAllDown) {
  const LocalJobResult result = Follow({{0, 0, 0}, {1, 0.5F, 0}, {1, 0.5F, 0}});
  EXPECT_EQ(result.findings.back(),
            "The densest path from one up (A) to two up (A, B) (path1) passes through all down; 1 "
            "of the 2 representative paths agree");
  EXPECT_THAT(result.files.at("report.html"), testing::HasSubstr("is not such an average"));
  // Weights of 1 and 1/2, and none for the third path.
  const std::string& csv = result.files.at("mean_curves.csv");
  EXPECT_NEAR(std::stod(csv.substr(csv.find("\",5,") + 4)), 15 / std::sqrt(3) / 3, 0.2);
}

TEST(DomainPaths, ReportsASequentialRouteAsDirect) {
  const LocalJobResult result = Follow({{1, 0.5F, 0}});
  EXPECT_THAT(result.findings.back(), testing::HasSubstr("is direct"));
  EXPECT_THAT(result.files.at("report.html"), testing::Not(testing::HasSubstr("passes through")));
}

TEST(DomainPaths, AllowsACutCornerButNotHalfWay) {
  EXPECT_THAT(Follow({{0.35F, 0.25F, 0}}).findings.back(), testing::HasSubstr("passes through"));
  EXPECT_THAT(Follow({{0.49F, 0.25F, 0}}).findings.back(),
              testing::ContainsRegex("stops short.* by [45][0-9]%"));
}

TEST(DomainPaths, TellsAnAverageOfTurnedCopiesFromAClosedState) {
  const auto clean = [](const Beads& beads) {
    Beads tilted = beads;
    for (Vector3& bead : tilted) bead = TurnAbout({0.6F, 0.8F, 0}, 0.7F) * bead + Vector3{3, 0, 0};
    return Clean(MapOf(tilted), {});
  };
  const CleanMap closed = clean(Trimer({0, 0, 0}));
  const CleanMap one_up = clean(Trimer({1, 0, 0}));
  Beads mixed;
  for (const Raised& raised : {Raised{1, 0, 0}, Raised{0, 1, 0}, Raised{0, 0, 1}}) {
    for (const Vector3& bead : Trimer(raised)) mixed.push_back(bead);
  }
  EXPECT_NEAR(CheckTurnedAverage(closed, one_up, clean(mixed), 3)->raised_share, 1, 0.25);
  EXPECT_NEAR(CheckTurnedAverage(closed, one_up, closed, 3)->raised_share, 0, 0.05);
  EXPECT_FALSE(CheckTurnedAverage(closed, one_up, closed, 2));
}

}  // namespace
}  // namespace thaw::domains
