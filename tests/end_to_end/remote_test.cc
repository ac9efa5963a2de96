// thaw against a separate server and workers.

#include <csignal>

#include "tests/end_to_end/tally_fixture.h"

namespace thaw {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr char kAdmin[] = "--profile=state/admin.toml";

class Remote : public TallyFixture {
 protected:
  std::unique_ptr<Program> StartServer(const std::string& address = "127.0.0.1:0") const {
    auto server = Start("thaw-server", {"--state", "state", "--listen", address});
    EXPECT_TRUE(Eventually([&] { return !server->out().empty(); })) << server->err();
    return server;
  }

  std::unique_ptr<Program> StartWorker() const {
    return Start("thaw-worker", {"--profile", "state/worker.toml"});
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
  ASSERT_EQ(Tally({kAdmin}), 0) << err;
  EXPECT_THAT(Traced("row"), IsEmpty());
  EXPECT_THAT(err, testing::Not(HasSubstr("Uploaded")));
  EXPECT_EQ(dir.Read("out/total.txt"), "2500060");
}

TEST_F(Remote, ReportsBadInputWithoutAWorker) {
  const auto server = StartServer();
  dir.Write("data/table.txt", "");
  EXPECT_EQ(Tally({kAdmin}), 2);
  EXPECT_THAT(err, HasSubstr("it names no file"));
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
  for (const std::string& blob : Listing("state/blobs")) {
    EXPECT_NE(dir.Read("state/blobs/" + blob), "private");
  }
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

TEST_F(Remote, AJobOutlivesItsServer) {
  auto server = StartServer("unix:a %41 socket");
  const auto worker = StartWorker();
  const auto thaw = StartTally({kAdmin, "--gate", "gate"});
  AwaitGate();
  server.reset();
  server = StartServer("unix:a %41 socket");
  dir.Write("gate", "");
  ASSERT_EQ(Finish(thaw), 0) << err;
  EXPECT_THAT(Traced("row"), ElementsAre("row 1", "row 2", "row 3", "row 3", "row 4"));
  EXPECT_EQ(dir.Read("out/total.txt"), "100");
}

TEST_F(Remote, ChecksTokensAndRoles) {
  const auto server = StartServer();
  for (const char* file : {"state/admin.toml", "state/worker.toml"}) {
    EXPECT_EQ(fs::status(dir / file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  }
  std::string profile = dir.Read("state/admin.toml");
  char& digit = profile[profile.find_last_of("0123456789abcdef")];
  digit = digit == '0' ? '1' : '0';
  dir.Write("wrong.toml", profile);
  EXPECT_EQ(Tally({"--profile", "wrong.toml"}), 1);
  EXPECT_THAT(err, HasSubstr("does not know this profile's token"));
  EXPECT_EQ(Tally({"--profile", "state/worker.toml"}), 1);
  EXPECT_THAT(err, HasSubstr("a client needs admin.toml"));
  EXPECT_EQ(Finish(Start("thaw-worker", {kAdmin})), 1);
  EXPECT_THAT(err, HasSubstr("a worker needs worker.toml"));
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
  EXPECT_THAT(err, HasSubstr("is another program using it?"));
}

}  // namespace
}  // namespace thaw
