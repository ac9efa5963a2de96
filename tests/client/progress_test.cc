#include "client/cli/progress.h"

#include <sstream>

#include "gtest/gtest.h"

namespace thaw::cli {
namespace {

class Progress : public testing::Test {
 protected:
  // What appears when `done` of 1000 particles are reported at this time.
  std::string At(double seconds, double done, double reused = 0) {
    now = absl::UnixEpoch() + absl::Seconds(seconds);
    api::JobStatus status;
    api::StageStatus& stage = *status.add_stages();
    stage.set_name("Scoring");
    stage.set_unit("particles");
    stage.set_total(1000);
    stage.set_done(done);
    stage.set_reused(reused);
    stage.set_seconds(2 * seconds);  // Two workers.
    stage.set_tasks_left(done < 1000);
    stage.set_tasks_running(done < 1000);
    out.str("");
    display.Show(status);
    return out.str();
  }

  std::ostringstream out;
  absl::Time now;
  int columns = 0;
  ProgressDisplay display{out, [this] { return columns; }, [this] { return now; }};
};

TEST_F(Progress, APipeGetsAFewPlainLines) {
  EXPECT_EQ(At(0, 0), "");
  EXPECT_EQ(At(2, 100), "Scoring: 10%, 100/1000 particles, 50/s, 18 s left\n");
  EXPECT_EQ(At(3, 150), "");
  EXPECT_EQ(At(20, 1000), "Scoring: 20 s for 1000 particles\n");
  EXPECT_EQ(At(21, 1000), "");
}

TEST_F(Progress, ATerminalGetsABarThatFits) {
  columns = 69;
  At(0, 0);
  EXPECT_EQ(At(10, 500), "\r\033[KScoring [#####-----] 50%, 500/1000 particles, 50/s, 10 s left");
  columns = 12;
  EXPECT_EQ(At(12, 600), "\r\033[KScoring 60%");
  EXPECT_EQ(At(20, 1000), "\r\033[KScoring: 20 s for 1000 particles\n");
}

TEST_F(Progress, ReusedWorkDoesNotCountAsSpeed) {
  At(0, 800, 800);
  EXPECT_EQ(At(2, 900, 800), "Scoring: 90%, 900/1000 particles, 50/s, 2.0 s left\n");
}

}  // namespace
}  // namespace thaw::cli
