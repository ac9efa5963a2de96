// thaw with its private server and worker.

#include <csignal>

#include "nlohmann/json.hpp"
#include "tests/end_to_end/tally_fixture.h"

namespace thaw {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;

using Embedded = TallyFixture;

TEST_F(Embedded, RunsAChainOfShardedStages) {
  dir.Write("data/note.txt", "");
  ASSERT_EQ(Tally({"--device", "cpu", "--offset", "-3", "--threads", "3"}), 0) << err;
  EXPECT_THAT(Listing("out"),
              ElementsAre("parts", "report.html", "summary.json", "sums.txt", "total.txt"));
  EXPECT_EQ(dir.Read("out/sums.txt"), "10\n20\n30\n40\n");
  EXPECT_EQ(dir.Read("out/total.txt"), "97");
  EXPECT_EQ(dir.Read("out/parts/padding"), std::string(100'000, 'r'));
  EXPECT_EQ(out, "The total is 97\nResults are in out\n");
  EXPECT_THAT(err, HasSubstr("for 4 files"));
  EXPECT_THAT(err, HasSubstr("Warning: there is a note"));
  EXPECT_THAT(err, Not(HasSubstr("\r")));
  EXPECT_THAT(Traced("prepared"), ElementsAre("prepared on 3 threads"));
  EXPECT_THAT(Listing("", "thaw-"), IsEmpty());
}

TEST_F(Embedded, SummaryRecordsTheJob) {
  dir.Write("abc", "abc");
  ASSERT_EQ(Tally({"--device", "cpu", "--scale", "0.5", "--extras", "abc"}), 0) << err;
  const auto summary = nlohmann::json::parse(dir.Read("out/summary.json"));
  EXPECT_EQ(summary["command"], "tally");
  EXPECT_EQ(summary["device"], "CPU");
  EXPECT_EQ(summary["options"]["scale"], 0.5);
  EXPECT_EQ(summary["options"]["as"], "total.txt");
  EXPECT_EQ(summary["options"]["greet"], true);
  EXPECT_TRUE(summary["options"]["gate"].is_null());
  EXPECT_EQ(summary["sums"]["count"], 4);
  EXPECT_EQ(summary["inputs"].size(), 6);
  EXPECT_EQ(summary["inputs"][0]["sha256"],  // The example in FIPS 180.
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  Words stages;
  for (const auto& stage : summary["timings"]["stages"]) stages.push_back(stage["name"]);
  EXPECT_THAT(stages, ElementsAre("Reading", "Adding", "Merging", "Writing"));
}

TEST_F(Embedded, RecomputesOnlyWhatAChangeReaches) {
  ASSERT_EQ(Tally(), 0) << err;
  ASSERT_EQ(Tally({"--scale", "1"}), 0) << err;
  EXPECT_THAT(Traced("row"), IsEmpty());
  EXPECT_FALSE(dir.Has("out/previous"));

  dir.Write("extra", "");
  ASSERT_EQ(Tally({"--offset", "1", "--extras", "extra"}), 0) << err;
  EXPECT_THAT(Traced("row"), IsEmpty());
  EXPECT_EQ(dir.Read("out/total.txt"), "101");
  EXPECT_EQ(dir.Read("out/previous/1/total.txt"), "100");
  EXPECT_THAT(err, HasSubstr("out/previous/1"));

  ASSERT_EQ(Tally({"--scale", "2"}), 0) << err;
  EXPECT_EQ(dir.Read("out/total.txt"), "200");
}

TEST_F(Embedded, NoticesAFileReplacedByOneOfTheSameSizeAndDate) {
  ASSERT_EQ(Tally(), 0) << err;
  const auto date = fs::last_write_time(dir / "data/1.mrc");
  fs::last_write_time(dir.Write("data/1.mrc", "\x0b"), date);
  ASSERT_EQ(Tally(), 0) << err;
  EXPECT_EQ(dir.Read("out/total.txt"), "101");
}

TEST_F(Embedded, RefusesAFileThatChangesDuringTheJob) {
  const auto thaw = StartTally({"--gate", "gate"});
  AwaitGate();
  dir.Write("data/4.mrc", "other");
  dir.Write("gate", "");
  EXPECT_EQ(Finish(thaw), 2);
  EXPECT_THAT(err, HasSubstr("4.mrc: the file changed while the job was running"));
}

TEST_F(Embedded, RecomputesWhatWasDeletedFromItsState) {
  ASSERT_EQ(Tally(), 0) << err;
  fs::remove_all(dir / "out/.thaw/blobs");
  ASSERT_EQ(Tally(), 0) << err;
  EXPECT_THAT(dir.Read("out/parts/padding"), SizeIs(100'000));
}

class Interrupted : public TallyFixture, public testing::WithParamInterface<int> {};

TEST_P(Interrupted, LeavesNothingBehindAndResumes) {
  const auto thaw = StartTally({"--gate", "gate"});
  const Gated gated = AwaitGate();
  thaw->Signal(GetParam());
  EXPECT_EQ(Finish(thaw), -GetParam());
  const auto gone = [&] {
    return !IsRunning(gated.worker) && !IsRunning(gated.supervisor) && !IsRunning(gated.server);
  };
  EXPECT_TRUE(GetParam() == SIGKILL ? Eventually(gone) : gone());
  EXPECT_THAT(Listing("out"), IsEmpty());
  EXPECT_THAT(Listing("", "thaw-"), IsEmpty());

  dir.Write("gate", "");
  ASSERT_EQ(Tally({"--gate", "gate"}), 0) << err;
  EXPECT_THAT(Traced("row"), ElementsAre("row 3", "row 4"));
  EXPECT_THAT(err, HasSubstr("for 2 files, after 2 reused"));
  EXPECT_EQ(dir.Read("out/total.txt"), "100");
}

INSTANTIATE_TEST_SUITE_P(Signals, Interrupted, testing::Values(SIGINT, SIGTERM, SIGKILL));

TEST_F(Embedded, SurvivesOneCrashOfItsWorker) {
  ASSERT_EQ(Tally({"--fault", "crash-once"}), 0) << err;
  EXPECT_THAT(Traced("row"), ElementsAre("row 1", "row 2", "row 3", "row 3", "row 4"));
  EXPECT_EQ(dir.Read("out/total.txt"), "100");
}

TEST_F(Embedded, ReportsATaskThatKeepsKillingItsWorker) {
  EXPECT_EQ(Tally({"--fault", "crash"}), 1);
  EXPECT_THAT(err, HasSubstr("during 'Adding'"));
  EXPECT_THAT(err, HasSubstr("as happens when memory runs out"));
  EXPECT_THAT(Listing("out"), IsEmpty());
}

TEST_F(Embedded, ReportsTheDeathOfItsServer) {
  const auto thaw = StartTally({"--gate", "gate"});
  const Gated gated = AwaitGate();
  kill(gated.server, SIGKILL);
  EXPECT_EQ(Finish(thaw), 1);
  EXPECT_THAT(err, HasSubstr("the private server was killed"));
  EXPECT_TRUE(Eventually([&] { return !IsRunning(gated.worker); }));
}

TEST_F(Embedded, ReportsAWorkerThatCannotStart) {
  for (const char* program : {"thaw", "thaw-server"}) {
    fs::copy_file(fs::path(TALLY_DIR) / program, dir / program);
  }
  fs::copy_file("/bin/false", dir / "thaw-worker");
  Program thaw(dir / "thaw", {"tally", "--table", "data/table.txt", "--out", "out"}, dir);
  EXPECT_EQ(thaw.Wait(), 1);
  EXPECT_THAT(thaw.err(), HasSubstr("thaw-worker cannot start"));
}

TEST_F(Embedded, AFailedJobLeavesEarlierResultsAlone) {
  ASSERT_EQ(Tally(), 0) << err;
  const std::string summary = dir.Read("out/summary.json");
  EXPECT_EQ(Tally({"--fault", "throw"}), 1);
  EXPECT_THAT(err, HasSubstr("no such shelf"));
  EXPECT_EQ(Tally({"--fault", "stray-result"}), 1);
  EXPECT_FALSE(dir.Has("sums.txt"));
  EXPECT_EQ(dir.Read("out/summary.json"), summary);
}

TEST_F(Embedded, BadInputHasStatusTwo) {
  dir.Write("data/table.txt", "1.mrc\nlost.mrc\n");
  EXPECT_EQ(Tally(), 2);
  EXPECT_THAT(err, HasSubstr("data/table.txt: row 2: cannot find lost.mrc"));
  EXPECT_THAT(err, HasSubstr((dir / "data/lost.mrc").string()));
  dir.Write("data/table.txt", "");
  EXPECT_EQ(Tally(), 2);
  EXPECT_THAT(err, HasSubstr("data/table.txt: it names no file"));
  EXPECT_EQ(Tally({"--extras", "data"}), 2);
  EXPECT_THAT(err, HasSubstr("data: it is a folder"));
  EXPECT_THAT(Listing("out"), IsEmpty());
}

TEST_F(Embedded, OneFolderTakesOneJobAtATime) {
  const auto first = StartTally({"--gate", "gate"});
  AwaitGate();
  EXPECT_EQ(Tally(), 2);
  EXPECT_THAT(err, HasSubstr("another thaw is using out"));
  dir.Write("gate", "");
  EXPECT_EQ(Finish(first), 0) << err;
}

TEST_F(Embedded, SurvivesTheLossOfItsWholeWorker) {
  const auto thaw = StartTally({"--gate", "gate"});
  const Gated gated = AwaitGate();
  kill(gated.supervisor, SIGKILL);
  EXPECT_TRUE(Eventually([&] { return Traced("at the gate").size() == 2; }));
  dir.Write("gate", "");
  ASSERT_EQ(Finish(thaw), 0) << err;
  EXPECT_EQ(dir.Read("out/total.txt"), "100");
}

TEST_F(Embedded, PrintsWithoutLeavingAFile) {
  ASSERT_EQ(Finish(Start("thaw", {"size", "data/3.mrc"})), 0) << err;
  EXPECT_EQ(out + err, "3\n");
  EXPECT_THAT(Listing(""), ElementsAre("data"));
  EXPECT_EQ(Finish(Start("thaw", {"size"})), 2);
  EXPECT_EQ(err, "thaw: FILE is required\n");
}

TEST_F(Embedded, ATemporaryStateGoesEvenIfThawIsKilled) {
  const auto thaw =
      Start("thaw", {"tally", "--table=data", "--trace=trace", "--gate=gate", "--dry-run"});
  AwaitGate();
  EXPECT_THAT(Listing("", "thaw-"), SizeIs(1));
  thaw->Signal(SIGKILL);
  EXPECT_TRUE(Eventually([&] { return Listing("", "thaw-").empty(); }));
}

TEST_F(Embedded, TakesAFolderARootAndOptionalFiles) {
  dir.Write("job/table.txt", "/gone/project/2.mrc\n?lost.mrc\n?Extract/4.mrc\n");
  ASSERT_EQ(Finish(Start("thaw", {"tally", "--table", "job", "--root", "data", "--out", "out"})), 0)
      << err;
  EXPECT_EQ(dir.Read("out/sums.txt"), "20\n40\n");
  dir.Write("data/table.txt", "a/1.mrc\nb/1.mrc\n");
  EXPECT_EQ(Tally({"--root", "data"}), 2);
  EXPECT_THAT(err, HasSubstr("both a/1.mrc and b/1.mrc would be read from"));
}

TEST_F(Embedded, KeepsNoSecondCopyOfALargeResult) {
  ASSERT_EQ(Tally({"--fault", "bulk"}), 0) << err;
  EXPECT_TRUE(dir.Read("out/bulk") == std::string(17 << 20, 'b'));
  EXPECT_TRUE(dir.Read("out/bulk") == dir.Read("out/parts/bulk"));
  for (const auto& blob : fs::directory_iterator(dir / "out/.thaw/blobs/admin")) {
    EXPECT_NE(blob.file_size(), 17 << 20);
  }
}

TEST_F(Embedded, RefusesFlagsThatCannotWork) {
  for (const auto& [flag, cause] :
       std::map<std::string, std::string>{{"--device=fast", "--device must be cpu, gpu, or"},
                                          {"--device=99", "--device 99: "},
                                          {"--detach", "need a server"},
                                          {"--extras=job:1/a", "needs --profile"}}) {
    EXPECT_EQ(Tally({flag}), 2) << flag;
    EXPECT_THAT(err, HasSubstr(cause));
  }
  EXPECT_EQ(Finish(Start("thaw", {"tally", "--table", "data/table.txt"})), 2);
  EXPECT_EQ(err, "thaw: --out is required\n");
}

TEST_F(Embedded, TakesNamesInAnyEncoding) {
  const std::string folder = "file:ä b%41?#\xe9";  // SQLite could take it for a URI.
  dir.Write(folder + "/\xff 1.mrc", "\x07");
  dir.Write(folder + "/table", "\xff 1.mrc\n");
  ASSERT_EQ(Finish(Start("thaw", {"tally", "--table", folder + "/table", "--out", folder})), 0)
      << err;
  EXPECT_EQ(dir.Read(folder + "/total.txt"), "7");
  EXPECT_TRUE(dir.Has(folder + "/.thaw/queue.sqlite"));
  EXPECT_TRUE(nlohmann::json::accept(dir.Read(folder + "/summary.json")));
}

}  // namespace
}  // namespace thaw
