// Dry runs, on a clock that the test moves.

#include "tests/server/facility_fixture.h"

namespace thaw::server {
namespace {

class Trial : public FacilityFixture {
 protected:
  int64_t SubmitTrial(const api::Outcome& fork) const {
    api::JobRequest request = Request();
    request.set_dry_run(true);
    const int64_t job = queue->Submit(User("ada"), request).value();
    EXPECT_TRUE(Complete(Claim(), fork).ok());
    return job;
  }

  void Work(double seconds, int64_t peak_bytes = 0) {
    const api::Lease lease = Claim();
    now += absl::Seconds(seconds);
    api::Outcome outcome = Result("bytes");
    outcome.set_peak_bytes(peak_bytes);
    EXPECT_TRUE(Complete(lease, outcome).ok());
  }
};

TEST_F(Trial, ScalesUpThePaceWithoutTheFirstTask) {
  const int64_t job = SubmitTrial(Fork(100));
  Work(9, 3'000'000'000);
  EXPECT_FALSE(StatusOf(job).has_ended());
  Work(2, 1'000);
  const api::JobStatus status = StatusOf(job);
  EXPECT_EQ(status.state(), api::JobStatus::SUCCEEDED);
  EXPECT_TRUE(status.result().files().empty());
  EXPECT_DOUBLE_EQ(status.result().estimate().seconds(), 9 + 99 * 2);
  EXPECT_THAT(
      status.result().findings(),
      testing::ElementsAre("Dry run: no fault up to 'Working'",
                           "Time: at least 3 min on one worker, without what follows that stage",
                           "Memory: at least 3.0 GB for each worker"));
  EXPECT_FALSE(Claim().has_id());
}

TEST_F(Trial, TakesThePaceFromWithinALongTask) {
  api::Outcome fork = Fork(4);
  for (api::TaskSpec& child : *fork.mutable_children()) child.set_unit("particles");
  const int64_t job = SubmitTrial(fork);
  const api::Lease lease = Claim();
  now += absl::Seconds(10);  // It prepares its data.
  for (const double done : {0.0, 1.0, 2.0, 3.0}) {
    EXPECT_FALSE(StatusOf(job).has_ended());
    now += absl::Seconds(4);
    EXPECT_TRUE(Beat(lease, done).ok());
  }
  EXPECT_DOUBLE_EQ(StatusOf(job).result().estimate().seconds(), 14 + 40 * 4);
  EXPECT_TRUE(absl::IsAborted(Beat(lease, 4)));
}

TEST_F(Trial, CountsWhatTheForkForesees) {
  api::Outcome fork = Fork(3);
  fork.set_later_work(10);
  const int64_t job = SubmitTrial(fork);
  for (int i = 0; i < 3; ++i) Work(3);
  const api::Estimate estimate = StatusOf(job).result().estimate();
  EXPECT_DOUBLE_EQ(estimate.seconds(), 11 * 9);
  EXPECT_FALSE(estimate.at_least());
}

TEST_F(Trial, RunsAShortJobWholeButGivesNoFile) {
  const int64_t job = SubmitTrial(Fork(2));
  for (int i = 0; i < 3; ++i) Work(1);
  const api::JobResult result = StatusOf(job).result();
  EXPECT_TRUE(result.files().empty());
  EXPECT_DOUBLE_EQ(result.estimate().seconds(), 3);
  EXPECT_FALSE(result.estimate().has_stage());
}

}  // namespace
}  // namespace thaw::server
