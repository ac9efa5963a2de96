// Pipeline files, on the private server.

#include <csignal>

#include "nlohmann/json.hpp"
#include "tests/end_to_end/tally_fixture.h"

namespace thaw {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

// The second step reads a table of the first's, which names one of its results and one of its
// inputs. Both prepare data under the same key.
constexpr char kTwoSteps[] = R"(
table = "data/table.txt"
trace = "trace"

[tally]

[again]
command = "tally"
table = "step:tally/parts"
extras = "step:tally/*.txt"
)";

class Pipeline : public TallyFixture {
 protected:
  std::unique_ptr<Program> StartPipeline(const std::string& text, Words more = {}) const {
    std::filesystem::remove(dir / "trace");
    dir.Write("p.toml", text);
    more.insert(more.begin(), {"pipeline", "p.toml", "--out", "out"});
    return Start("thaw", more);
  }

  int Run(const std::string& text, const Words& more = {}) {
    return Finish(StartPipeline(text, more));
  }
};

TEST_F(Pipeline, StepsReadEarlierResultsAndKeepTheirOwn) {
  ASSERT_EQ(Run(kTwoSteps), 0) << err;
  EXPECT_THAT(Listing("out"), ElementsAre("again", "report.html", "summary.json", "tally"));
  EXPECT_EQ(dir.Read("out/tally/total.txt"), "100");
  EXPECT_EQ(dir.Read("out/again/sums.txt"), "11400000\n20\n");
  EXPECT_THAT(out, HasSubstr("again: The total is 11400020"));
  EXPECT_EQ(Traced("prepared").size(), 2);
  EXPECT_THAT(dir.Read("out/report.html"), HasSubstr("\"again/report.html\""));
  const auto summary = nlohmann::json::parse(dir.Read("out/again/summary.json"));
  EXPECT_EQ(summary["options"]["extras"].dump(),
            R"(["step:tally/sums.txt","step:tally/total.txt"])");
  EXPECT_EQ(summary["timings"]["stages"][0]["name"], "Reading");
  EXPECT_GT(summary["timings"]["worker_peak_bytes"], 1'000'000);

  ASSERT_EQ(Run(kTwoSteps, {"--set", "again.offset=1"}), 0) << err;
  EXPECT_THAT(Traced("row"), IsEmpty());
  EXPECT_EQ(dir.Read("out/again/total.txt"), "11400021");
  EXPECT_THAT(Listing("out/previous/1"), ElementsAre("again", "report.html", "summary.json"));
}

TEST_F(Pipeline, ATableNamesTheStacksThatItsOwnStepRead) {
  dir.Write("other/2.mrc", "\x07");
  dir.Write("other/table.txt", "2.mrc\n");
  ASSERT_EQ(Run("[tally]\ntable='data'\n[other]\ncommand='tally'\ntable='other'\n"
                "[last]\ncommand='tally'\ntable='step:other/parts'"),
            0)
      << err;
  EXPECT_EQ(dir.Read("out/last/sums.txt"), "11400000\n7\n");
}

TEST_F(Pipeline, ResumesWithinAStep) {
  const std::string text = "trace='trace'\n[idle]\n[tally]\ntable='data'\ngate='gate'";
  const auto first = StartPipeline(text);
  AwaitGate();
  first->Signal(SIGINT);
  EXPECT_EQ(first->Wait(), -SIGINT);
  dir.Write("gate", "");
  ASSERT_EQ(Run(text), 0) << err;
  EXPECT_THAT(Traced("row"), ElementsAre("row 3", "row 4"));
  EXPECT_THAT(err, HasSubstr("idle: Idling: reused"));
}

TEST_F(Pipeline, AFailedStepLeavesThoseBeforeIt) {
  EXPECT_EQ(Run(kTwoSteps, {"--set", "again.extras=step:tally/parts/*.mrc"}), 2);
  EXPECT_THAT(err, HasSubstr("step again: step:tally/parts/*.mrc: name one of the results of the "
                             "earlier steps: tally/parts/padding, tally/parts/table.txt\n"));
  EXPECT_THAT(Listing("out"), ElementsAre("tally"));
  ASSERT_EQ(Run(kTwoSteps), 0) << err;
  EXPECT_THAT(err, Not(HasSubstr("Moved")));
}

TEST_F(Pipeline, MistakesAreNamedBeforeAnythingRuns) {
  const std::string head = "trace='trace'\n[tally]\ntable='data'\n";
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {"table='data'", "it has no step"},
           {head + "[sise]", "step sise: unknown command 'sise'; did you mean 'size'?"},
           {head + "[size]", "step size: FILE is required"},
           {head + "[size]\nfile='none'", "step size: none: no such file"},
           {head + "[size]\nfile='step:size/a'", "no earlier step has that name"},
           {head + "[idle]\ntask=1", "line 5: unknown option 'task'; did you mean 'tasks'?"},
           {head + "['a/b']\ncommand='idle'", "rename 'a/b'"},
           {head + "[tally]", "line 4"},
           {"scael=1\n" + head, "line 1: no step takes 'scael'; did you mean 'scale'?"}}) {
    EXPECT_EQ(Run(text), 2) << text;
    EXPECT_THAT(err, HasSubstr(cause));
    EXPECT_THAT(Traced(""), IsEmpty());
  }
}

TEST_F(Pipeline, ADryRunWritesNothing) {
  ASSERT_EQ(Run(kTwoSteps, {"--dry-run"}), 0) << err;
  EXPECT_THAT(out, HasSubstr("Time: about "));
  EXPECT_THAT(Listing("."), ElementsAre("data", "p.toml", "trace"));
}

}  // namespace
}  // namespace thaw
