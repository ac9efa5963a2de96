// thaw against a separate server and workers.

#include <unistd.h>

#include <csignal>
#include <random>

#include "nlohmann/json.hpp"
#include "tests/end_to_end/tally_fixture.h"

namespace thaw {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

constexpr char kAdmin[] = "--profile=state/admin.toml";
constexpr char kAda[] = "--profile=ada.toml";

class Remote : public TallyFixture {
 protected:
  std::unique_ptr<Program> StartServer(const std::string& address = "127.0.0.1:0",
                                       Words more = {}) const {
    more.insert(more.end(), {"--state", "state", "--listen", address});
    auto server = Start("thaw-server", more);
    EXPECT_TRUE(Eventually([&] { return !server->out().empty(); })) << server->err();
    return server;
  }

  std::unique_ptr<Program> StartWorker(Words more = {}) const {
    more.insert(more.end(), {"--profile", "state/worker.toml", "--device", "cpu"});
    return Start("thaw-worker", more);
  }

  int Thaw(const Words& words) { return Finish(Start("thaw", words)); }

  nlohmann::json Json(Words words) {
    words.insert(words.end(), {"--json", kAdmin});
    EXPECT_EQ(Thaw(words), 0) << err;
    return nlohmann::json::parse(out);
  }

  // Returns the job's id.
  std::string Detach(const std::string& table, Words more = {}) {
    more.insert(more.begin(), {"tally", "--table", table, "--trace", "trace", "--detach", kAdmin});
    EXPECT_EQ(Thaw(more), 0) << err;
    return out.substr(0, out.find('\n'));
  }
};

TEST_F(Remote, UploadsAndRemembersByContent) {
  const auto server = StartServer();
  const auto workers = {StartWorker(), StartWorker()};
  dir.Write("data/4.mrc", std::string(2'500'000, 1));  // Several chunks.
  ASSERT_EQ(Tally({kAdmin}), 0) << err;
  EXPECT_EQ(dir.Read("out/sums.txt"), "10\n20\n30\n2500000\n");
  EXPECT_THAT(err, HasSubstr("Uploaded 2.5 MB in 4 files"));
  EXPECT_EQ(dir.Read("out/parts/padding"), std::string(100'000, 'r'));

  fs::remove_all(dir / "out");
  dir.Write("data/1.mrc", "\n");  // The same bytes, with a new date.
  ASSERT_EQ(Tally({kAdmin, "--offset", "1"}), 0) << err;
  EXPECT_THAT(Traced("row"), IsEmpty());
  EXPECT_THAT(err, Not(HasSubstr("Uploaded")));
  EXPECT_EQ(dir.Read("out/total.txt"), "2500061");
}

TEST_F(Remote, AWorkerThatCannotSeeTheStoreReadsOverTheWire) {
  const auto server = StartServer();
  dir.Write("data/4.mrc", std::string(2'500'000, 1));
  const std::string job = Detach("data", {"--fault", "bulk"});
  // A worker opens only a store that its own account has.
  if (chown((dir / "state/blobs/admin").c_str(), 1, 1) != 0) GTEST_SKIP() << "this needs root";
  const auto worker = StartWorker({"--cache", ".", "--cache-gb", "0.001"});
  ASSERT_EQ(Thaw({"watch", job, "--out", "out", kAdmin}), 0) << err;
  EXPECT_EQ(dir.Read("out/total.txt"), "2500060");
  EXPECT_TRUE(dir.Read("out/bulk") == std::string(17 << 20, 'b'));
}

TEST_F(Remote, ReportsBadInputWithoutAWorker) {
  const auto server = StartServer();
  dir.Write("data/table.txt", "");
  EXPECT_EQ(Thaw({"tally", "--table", "data", "--detach", kAdmin}), 2);
  EXPECT_THAT(err, HasSubstr("it names no file"));
}

TEST_F(Remote, ATaskWhoseMessageIsTooLargeFailsItsJob) {
  const auto server = StartServer();
  ASSERT_EQ(Thaw({"user", "admin", "--grant", dir / "data", kAdmin}), 0) << err;
  dir.Write("data/table.txt", std::string(64 << 20, 'a'));
  EXPECT_EQ(Thaw({"tally", "--table=server:" + (dir / "data").string(), "--detach", kAdmin}), 1);
  EXPECT_THAT(err, HasSubstr("a table names too many files"));
}

TEST_F(Remote, UploadsOnlyImagesOnRequest) {
  const auto server = StartServer();
  dir.Write("diary.txt", "private");
  fs::create_symlink("../diary.txt", dir / "data/link.mrc");
  for (const char* name : {"../diary.txt", "link.mrc"}) {
    dir.Write("data/table.txt", name);
    EXPECT_EQ(Tally({kAdmin}), 2);
    EXPECT_THAT(err, HasSubstr("diary.txt is not uploaded"));
  }
  for (const std::string& blob : Listing("state/blobs/admin")) {
    EXPECT_NE(dir.Read("state/blobs/admin/" + blob), "private");
  }
}

TEST_F(Remote, TakesJobsThroughTheirLives) {
  const auto server = StartServer();
  EXPECT_EQ(Detach("data", {"--label", "first\xff try"}), "1");
  EXPECT_EQ(Detach("job:1/parts"), "2");  // It names a result of job 1, and one of its inputs.
  EXPECT_EQ(Json({"jobs"})["jobs"][0]["state"], "waiting");
  EXPECT_EQ(Json({"prioritize", "1", "--priority", "-3"})["jobs"][0]["priority"], -3);
  EXPECT_EQ(Thaw({"fetch", "1", "--out", "out", kAdmin}), 1);
  EXPECT_EQ(Thaw({"delete", "1", kAdmin}), 1);
  EXPECT_EQ(Thaw({"cancel", "9", "1", kAdmin}), 2);
  EXPECT_EQ(err, "thaw: there is no job 9\n");
  EXPECT_EQ(Json({"jobs", "2"})["jobs"][0]["state"], "failed");
  EXPECT_EQ(Thaw({"watch", "1", kAdmin}), 1);

  fs::remove_all(dir / "data");
  ASSERT_EQ(Thaw({"retry", "1", "2", kAdmin}), 0) << err;
  EXPECT_THAT(out, HasSubstr("for job 1"));
  const auto worker = StartWorker();
  ASSERT_EQ(Thaw({"watch", "2", "--out", "second", kAdmin}), 0) << err;
  EXPECT_EQ(dir.Read("second/sums.txt"), "11400000\n20\n");
  EXPECT_EQ(Json({"fetch", "1", "--out", "first"})["result"]["findings"][0], "The total is 100");
  EXPECT_EQ(dir.Read("first/total.txt"), "100");
  ASSERT_EQ(Thaw({"logs", "1", kAdmin}), 0);
  EXPECT_THAT(out, testing::ContainsRegex("cancelled by admin.*retried.*\\(add.shard\\) ended"));

  EXPECT_EQ(Json({"delete", "1", "2"})["jobs"].size(), 2);
  EXPECT_THAT(Json({"jobs"})["jobs"], IsEmpty());
  EXPECT_THAT(Listing("state/blobs/admin"), IsEmpty());
}

TEST_F(Remote, ReadsGrantedFilesInPlace) {
  const auto server = StartServer();
  const auto worker = StartWorker();
  ASSERT_EQ(Thaw({"user", "ada", "--grant", dir / "data", "--save", "ada.toml", kAdmin}), 0) << err;
  EXPECT_EQ(fs::status(dir / "ada.toml").permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
  dir.Write("data/note.txt", "");
  const std::string table = "server:" + (dir / "data").string();
  ASSERT_EQ(Thaw({"tally", "--table", table, "--out", "out", kAda}), 0) << err;
  EXPECT_EQ(dir.Read("out/total.txt"), "100");
  EXPECT_THAT(err, HasSubstr("there is a note"));

  // The client's own copy differs, which shows whose was read.
  fs::copy(dir / "data", dir / "mount");
  dir.Write("mount/1.mrc", "x");
  dir.Write("ada.toml", dir.Read("ada.toml") + "[mounts]\n'" + (dir / "mount").string() + "' = '" +
                            (dir / "data").string() + "'\n");
  ASSERT_EQ(Thaw({"tally", "--table", "mount", "--out", "mapped", kAda}), 0) << err;
  EXPECT_EQ(dir.Read("mapped/total.txt"), "100");
  EXPECT_THAT(err, Not(HasSubstr("Uploaded")));

  const auto thaw = Start("thaw", {"tally", "--table", table, "--out", "out", "--gate", "gate",
                                   "--trace", "trace", kAda});
  AwaitGate();
  dir.Write("data/4.mrc", "same");
  dir.Write("gate", "");
  EXPECT_EQ(Finish(thaw), 2);
  EXPECT_THAT(err, HasSubstr("4.mrc: the file changed while the job was running"));

  ASSERT_EQ(Thaw({"revoke", "ada", kAdmin}), 0) << err;
  EXPECT_EQ(Thaw({"jobs", kAda}), 1);
  EXPECT_THAT(err, HasSubstr("does not know this profile's token"));
}

TEST_F(Remote, AnInterruptFreesTheWorker) {
  const auto server = StartServer();
  const auto worker = StartWorker();
  const auto thaw = StartTally({kAdmin, "--gate", "gate"});
  AwaitGate();
  thaw->Signal(SIGINT);
  EXPECT_EQ(Finish(thaw), -SIGINT);
  EXPECT_TRUE(Eventually([&] { return !Traced("cancelled").empty(); }));

  dir.Write("gate", "");
  ASSERT_EQ(Tally({kAdmin, "--gate", "gate"}), 0) << err;
  EXPECT_THAT(Traced("row"), ElementsAre("row 3", "row 4"));
}

TEST_F(Remote, AWorkerOutlivesTasksThatCrashOrWillNotStop) {
  const auto server = StartServer();
  const auto worker = StartWorker();
  const std::string job = Detach("data", {"--fault", "hang", "--gate", "gate"});
  const Gated gated = AwaitGate();
  Json({"cancel", job});
  EXPECT_TRUE(Eventually([&] { return !IsRunning(gated.worker); }));
  EXPECT_EQ(Tally({kAdmin, "--fault", "crash"}), 1);
  EXPECT_THAT(err, HasSubstr("The task was tried 15 times"));
  EXPECT_EQ(Tally({kAdmin}), 0) << err;
}

TEST_F(Remote, WorkersAreDrainedPreemptedAndLeaveWhenIdle) {
  const auto server = StartServer("127.0.0.1:0", {"--lease-seconds", "3600"});
  const auto first = StartWorker();
  const std::string job = Detach("data", {"--gate", "gate"});
  AwaitGate();
  nlohmann::json workers = Json({"workers"})["workers"];
  const nlohmann::json busy = workers[workers[0]["busy"] ? 0 : 1];
  EXPECT_EQ(busy["device"], "CPU");
  EXPECT_EQ(busy["stage"], "Adding");
  EXPECT_EQ(Json({"drain", busy["name"]})["workers"][0]["drained"], true);
  first->Signal(SIGTERM);
  EXPECT_EQ(Finish(first), 0) << err;

  dir.Write("gate", "");
  EXPECT_EQ(Finish(StartWorker({"--idle-exit", "0.5"})), 0) << err;
  ASSERT_EQ(Thaw({"watch", job, kAdmin}), 0) << err;
  EXPECT_EQ(Json({"workers"})["workers"].size(), 1);
}

TEST_F(Remote, AJobOutlivesItsServerAndItsClient) {
  auto server = StartServer("unix:a %41 socket");
  const auto worker = StartWorker();
  auto thaw = StartTally({kAdmin, "--gate", "gate"});
  AwaitGate();
  server.reset();
  server = StartServer("unix:a %41 socket");
  ASSERT_TRUE(Eventually([&] { return Traced("at the gate").size() == 2; }));
  thaw.reset();
  dir.Write("gate", "");
  ASSERT_EQ(Thaw({"watch", "1", "--out", "out", kAdmin}), 0) << err;
  EXPECT_THAT(Traced("row"), ElementsAre("row 1", "row 2", "row 3", "row 3", "row 4"));
  EXPECT_EQ(dir.Read("out/total.txt"), "100");
}

// tests/service/chaos.py does the same for longer, with real jobs.
TEST_F(Remote, RandomKillsChangeNoResult) {
  constexpr int kRows = 90;
  std::string table;
  for (int i = 0; i < kRows; ++i) table += std::to_string(1 + i % 4) + ".mrc\n";
  dir.Write("data/table.txt", table);
  ASSERT_EQ(Tally(), 0) << err;
  const std::string undisturbed = dir.Read("out/sums.txt");
  fs::remove_all(dir / "out");
  fs::remove(dir / "trace");

  const auto start_server = [&] { return StartServer("unix:socket", {"--lease-seconds", "2"}); };
  auto server = start_server();
  std::array workers = {StartWorker(), StartWorker()};
  const auto thaw = StartTally({kAdmin, "--pause", "0.02"});
  std::mt19937 random(4);
  for (size_t rows = 2; rows < kRows - 10; rows += 2 + random() % 8) {
    ASSERT_TRUE(Eventually([&] { return Traced("row").size() >= rows; }));
    if (const size_t victim = random() % 3; victim < workers.size()) {
      workers[victim] = StartWorker();
    } else {
      server.reset();
      server = start_server();
    }
  }
  ASSERT_EQ(Finish(thaw), 0) << err;
  EXPECT_GT(Traced("row").size(), kRows);
  EXPECT_EQ(dir.Read("out/sums.txt"), undisturbed);
}

TEST_F(Remote, ChecksTokensAndRoles) {
  auto server = StartServer();
  for (const char* file : {"state/admin.toml", "state/worker.toml", "state/key.pem"}) {
    EXPECT_EQ(fs::status(dir / file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  }
  EXPECT_EQ(Tally({"--profile", "state/worker.toml"}), 1);
  EXPECT_THAT(err, HasSubstr("a client needs a user's profile"));
  EXPECT_EQ(Finish(Start("thaw-worker", {kAdmin})), 1);
  EXPECT_THAT(err, HasSubstr("a worker needs worker.toml"));
}

TEST_F(Remote, DeletingAProfileReplacesItsToken) {
  auto server = StartServer("unix:socket");
  server.reset();
  fs::rename(dir / "state/admin.toml", dir / "old.toml");
  server = StartServer("unix:socket");
  EXPECT_EQ(Thaw({"jobs", "--profile=old.toml"}), 1);
  EXPECT_EQ(Thaw({"jobs", kAdmin}), 0) << err;
}

TEST_F(Remote, TakesASitesOwnCertificate) {
  const auto openssl = [&](const std::string& words) {
    const std::string common =
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes ";
    Program shell("/bin/sh", {"-c", common + words}, dir);
    ASSERT_EQ(shell.Wait(), 0) << shell.err();
  };
  openssl("-subj /CN=Site -keyout ca.key -out ca.pem");
  openssl(
      "-subj /CN=a -addext subjectAltName=DNS:localhost -CA ca.pem -CAkey ca.key -keyout a.key "
      "-out a.pem");
  dir.Write("both.pem", dir.Read("ca.key") + dir.Read("ca.pem"));
  Words site = {"--certificate=a.pem", "--key=a.key", "--authority=both.pem", "--state=other"};
  EXPECT_EQ(Finish(Start("thaw-server", site)), 2);
  EXPECT_THAT(err, HasSubstr("a.pem is not for 127.0.0.1"));
  site.back() = "--host-name=localhost";
  const auto server = StartServer("127.0.0.1:0", site);
  EXPECT_EQ(Thaw({"jobs", kAdmin}), 0) << err;
  EXPECT_THAT(dir.Read("state/admin.toml"), Not(HasSubstr("PRIVATE KEY")));
}

TEST_F(Remote, SaysWhenNoServerAnswers) {
  const auto server = StartServer("unix:socket");
  server->Signal(SIGTERM);
  EXPECT_EQ(Finish(server), 0);
  EXPECT_EQ(Tally({kAdmin}), 1);
  EXPECT_THAT(err, HasSubstr("no server answers at unix:"));
}

TEST_F(Remote, ASecondServerCannotTakeTheSocket) {
  const auto server = StartServer("unix:socket");
  EXPECT_EQ(Finish(Start("thaw-server", {"--state", "other", "--listen", "unix:socket"})), 1);
  EXPECT_THAT(err, HasSubstr("is another program using it"));
}

}  // namespace
}  // namespace thaw
