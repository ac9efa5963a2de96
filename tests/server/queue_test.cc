// How jobs run.

#include <algorithm>
#include <random>

#include "tests/server/facility_fixture.h"

namespace thaw::server {
namespace {

using api::JobStatus;
using testing::HasSubstr;

using QueueTest = FacilityFixture;

TEST_F(QueueTest, ChildrenMergeInTheOrderForkedHoweverTheyEnd) {
  const int64_t job = SubmitForked(20);
  std::vector<api::Lease> leases(20);
  std::ranges::generate(leases, [&] { return Claim(); });
  std::shuffle(leases.begin(), leases.end(), std::mt19937(1));
  for (const api::Lease& lease : leases) {
    EXPECT_FALSE(Claim().has_id());
    ASSERT_TRUE(Complete(lease, Output(lease.task().kind())).ok());
  }
  const api::Lease merge = Claim();
  ASSERT_EQ(merge.children_size(), 20);
  for (int i = 0; i < 20; ++i) EXPECT_EQ(merge.children(i).blobs(0).content(), std::to_string(i));
  ASSERT_TRUE(Complete(merge).ok());
  EXPECT_EQ(StatusOf(job).state(), JobStatus::SUCCEEDED);
}

TEST_F(QueueTest, ProgressAddsUpAcrossWorkers) {
  const int64_t job = SubmitForked(4);
  ASSERT_TRUE(Complete(Claim()).ok());
  ASSERT_TRUE(Beat(Claim(), 3).ok());
  ASSERT_TRUE(Beat(Claim(), 4).ok());
  const api::StageStatus stage = StatusOf(job).stages(0);
  EXPECT_EQ(stage.done(), 17);
  EXPECT_EQ(stage.total(), 40);
  EXPECT_EQ(stage.tasks_running(), 2);
  EXPECT_EQ(stage.tasks_left(), 3);
}

TEST_F(QueueTest, AnExpiredLeaseIsFencedOff) {
  SubmitForked(1);
  const api::Lease late = Claim();
  for (int i = 0; i < 3; ++i) {
    Pass(kLeaseTime - kTickTime);
    ASSERT_TRUE(Beat(late).ok());
  }
  EXPECT_FALSE(Claim().has_id());
  Pass(kLeaseTime + kTickTime);
  const api::Lease replacement = Claim();
  EXPECT_TRUE(absl::IsAborted(Beat(late)));
  EXPECT_TRUE(absl::IsAborted(Complete(late, Output("late"))));
  ASSERT_TRUE(Complete(replacement, Output("on time")).ok());
  EXPECT_EQ(Claim().children(0).blobs(0).content(), "on time");
}

TEST_F(QueueTest, ASleepingMachineLosesNoLease) {
  Submit();
  const api::Lease lease = Claim();
  now += absl::Hours(8);
  queue->Tick();
  EXPECT_TRUE(Beat(lease).ok());
}

TEST_F(QueueTest, ATaskThatKillsWorkersFailsOnlyItsOwnJob) {
  const int64_t deadly = Submit();
  const int64_t harmless = Submit("ada", "other rows");
  for (int i = 0; i < kMaxLosses; ++i) {
    EXPECT_EQ(Claim("victim").job(), deadly);
    EXPECT_TRUE(queue->LoseWorkers("victim", "blew up"));
  }
  EXPECT_THAT(StatusOf(deadly).error().message(), HasSubstr("the worker victim blew up"));
  EXPECT_EQ(Claim().job(), harmless);
}

TEST_F(QueueTest, MemoryIsKeyedByOwnerInputAndSources) {
  Submit();
  ASSERT_TRUE(Complete(Claim()).ok());
  EXPECT_EQ(StatusOf(Submit()).state(), JobStatus::SUCCEEDED);
  EXPECT_EQ(StatusOf(Submit("ada", "other rows")).state(), JobStatus::RUNNING);
  EXPECT_EQ(StatusOf(Submit("bob")).state(), JobStatus::RUNNING);
  sources = "second";
  Reopen();
  EXPECT_EQ(StatusOf(Submit()).state(), JobStatus::RUNNING);
}

TEST_F(QueueTest, AFailureIsNotRemembered) {
  const int64_t job = Submit();
  api::Completion completion;
  completion.set_lease(Claim().id());
  completion.mutable_error()->set_message("bad luck");
  ASSERT_TRUE(queue->Complete(completion).ok());
  EXPECT_EQ(StatusOf(job).state(), JobStatus::FAILED);
  EXPECT_EQ(StatusOf(Submit()).state(), JobStatus::RUNNING);
}

TEST_F(QueueTest, TwinJobsShareTheirWork) {
  Submit();
  const int64_t twin = Submit();
  ASSERT_TRUE(Complete(Claim()).ok());
  EXPECT_FALSE(Claim().has_id());
  EXPECT_EQ(StatusOf(twin).state(), JobStatus::SUCCEEDED);
}

TEST_F(QueueTest, ATaskThatMissedNewFilesRunsAgain) {
  const int64_t job = SubmitForked(2);
  const api::Lease unaware = Claim();
  api::Completion needy;
  needy.set_lease(Claim().id());
  needy.mutable_missing()->set_table("table");
  needy.mutable_missing()->add_references()->set_name("stack");
  ASSERT_TRUE(queue->Complete(needy).ok());
  ASSERT_EQ(StatusOf(job).state(), JobStatus::NEEDS_FILES);

  api::SupplyRequest supply;
  supply.set_job(job);
  *supply.add_inputs() = Uploaded("table", "pixels");
  supply.mutable_inputs(0)->set_reference("stack");
  ASSERT_TRUE(queue->Supply(User("ada"), supply).ok());
  ASSERT_TRUE(Complete(unaware).ok());
  const api::Lease again = Claim();
  EXPECT_EQ(again.task().kind(), "0");
  EXPECT_EQ(queue->ListInputs(again.id())->files_size(), 2);
}

TEST_F(QueueTest, AnOutcomeWithoutItsBlobFailsTheJob) {
  const int64_t job = Submit();
  api::Outcome outcome;
  outcome.add_results()->set_sha256(Sha256Of("never sent"));
  EXPECT_FALSE(Complete(Claim(), outcome).ok());
  EXPECT_EQ(StatusOf(job).state(), JobStatus::FAILED);
}

TEST_F(QueueTest, AJobWaitsForAWorkerHoweverLongItTakes) {
  const int64_t job = SubmitForked(1);
  Claim();
  EXPECT_FALSE(StatusOf(job).lacks_worker());
  Pass(10 * kLeaseTime);
  EXPECT_TRUE(StatusOf(job).lacks_worker());
  api::ClaimRequest small = Worker("small");
  small.mutable_worker()->set_intake_only(true);
  EXPECT_FALSE(queue->Claim(small)->has_id());
  EXPECT_EQ(Claim().task().kind(), "0");
}

TEST_F(QueueTest, ATaskThatIsHandedBackIsNotBlamed) {
  const int64_t job = SubmitForked(1);
  for (int i = 0; i < kMaxLosses; ++i) {
    const api::Lease unanswered = Claim("preempted");
    EXPECT_EQ(Claim("preempted").task_id(), unanswered.task_id());
    EXPECT_TRUE(absl::IsAborted(Complete(unanswered)));
    queue->Leave("preempted");
  }
  EXPECT_EQ(StatusOf(job).state(), JobStatus::RUNNING);
}

TEST_F(QueueTest, SubmissionIsIdempotent) {
  api::JobRequest request = Request();
  request.set_request_id("once");
  const int64_t job = queue->Submit(User("ada"), request).value();
  Reopen();
  EXPECT_EQ(queue->Submit(User("ada"), request).value(), job);
  request.set_label("another");
  EXPECT_TRUE(absl::IsAlreadyExists(queue->Submit(User("ada"), request).status()));
  request.clear_inputs();
  EXPECT_NE(queue->Submit(User("bob"), request).value(), job);
}

TEST_F(QueueTest, AJobSurvivesARestartAndStartsAgainAfterAnUpgrade) {
  const int64_t job = SubmitForked(2);
  ASSERT_TRUE(Complete(Claim()).ok());
  const api::Lease before = Claim();
  Reopen();
  EXPECT_TRUE(absl::IsAborted(Complete(before)));
  EXPECT_EQ(Claim().task().kind(), "1");

  const api::ClaimRequest old = Worker("old");
  sources = "second";
  Reopen();
  EXPECT_TRUE(absl::IsFailedPrecondition(queue->Claim(old).status()));
  const api::Lease first = Claim();
  EXPECT_TRUE(first.job() == job && first.task().start());
}

TEST_F(QueueTest, ARetryRecallsTheFinishedTasks) {
  const int64_t job = SubmitForked(2);
  ASSERT_TRUE(Complete(Claim()).ok());
  EXPECT_FALSE(queue->Retry(User("ada"), job).ok());
  const api::Lease running = Claim();
  ASSERT_TRUE(queue->Cancel(User("ada"), job).ok());
  EXPECT_TRUE(absl::IsAborted(Beat(running)));
  EXPECT_EQ(StatusOf(job).state(), JobStatus::CANCELLED);
  ASSERT_TRUE(queue->Retry(User("ada"), job).ok());
  EXPECT_EQ(StatusOf(job).stages(0).reused(), 10);
  EXPECT_EQ(Claim().task().kind(), "1");
}

TEST_F(QueueTest, AChainWaitsFailsAndResumesWithItsSource) {
  const int64_t first = Submit();
  const int64_t second = SubmitReader("ada", first).value();
  const int64_t third = SubmitReader("ada", second).value();
  Reopen();
  EXPECT_EQ(StatusOf(third).state(), JobStatus::WAITING);
  ASSERT_TRUE(queue->Cancel(User("ada"), first).ok());
  EXPECT_THAT(StatusOf(third).error().message(), HasSubstr("job 2, which failed"));

  for (const int64_t job : {first, second, third}) ASSERT_TRUE(queue->Retry(User("ada"), job).ok());
  ASSERT_TRUE(Complete(Claim(), Result("made")).ok());
  const api::Lease reader = Claim();
  EXPECT_EQ(reader.job(), second);
  EXPECT_EQ(queue->ListInputs(reader.id())->files(0).sha256(), Sha256Of("made"));
  ASSERT_TRUE(Complete(reader).ok());
  EXPECT_THAT(StatusOf(third).error().message(), HasSubstr("results of job 2: summary.json"));
}

TEST_F(QueueTest, AWatcherMissesNoEvent) {
  const int64_t job = Submit();
  for (const char* fate : {"melted", "froze"}) {
    Claim("unlucky");
    queue->LoseWorkers("unlucky", fate);
  }
  Reopen();
  const JobStatus all = queue->StatusOf(User("ada"), job, 0).value();
  ASSERT_EQ(all.events_size(), 2);
  const JobStatus rest = queue->StatusOf(User("ada"), job, all.events(0).number()).value();
  ASSERT_EQ(rest.events_size(), 1);
  EXPECT_THAT(rest.events(0).text(), HasSubstr("froze"));
}

TEST_F(QueueTest, ListsGoPageByPage) {
  for (const char* owner : {"ada", "bob", "ada", "ada"}) Submit(owner);
  ASSERT_TRUE(queue->Cancel(User("ada"), 3).ok());
  const auto ids = [&](const std::string& caller, const api::JobFilter& filter) {
    std::string text;
    const api::JobList list = queue->List(User(caller), filter).value();
    for (const JobStatus& job : list.jobs()) text += std::to_string(job.id());
    return text;
  };
  api::JobFilter filter;
  filter.set_limit(2);
  EXPECT_EQ(ids("ada", filter), "43");
  filter.set_unfinished(true);
  EXPECT_EQ(ids("ada", filter), "41");
  filter.set_all_users(true);
  filter.set_before(4);
  EXPECT_EQ(ids("admin", filter), "21");
}

TEST_F(QueueTest, ADrainOutlastsWorkersAndTheServer) {
  SubmitForked(3);
  const api::Lease last = Claim("node:1");
  api::DrainRequest drain;
  drain.set_name("node");
  ASSERT_TRUE(queue->Drain(drain).ok());
  EXPECT_TRUE(Complete(last).ok());
  Reopen();
  EXPECT_FALSE(Claim("node:2/0").has_id());
  EXPECT_TRUE(Claim("node2:1").has_id());
  drain.set_undo(true);
  ASSERT_TRUE(queue->Drain(drain).ok());
  EXPECT_TRUE(Claim("node:2/0").has_id());
}

TEST_F(QueueTest, AGpuTaskWaitsForAGpuWhileThereIsOne) {
  const int64_t job = Submit();
  api::Outcome fork = Fork(2);
  for (api::TaskSpec& child : *fork.mutable_children()) child.set_gpu(true);
  ASSERT_TRUE(Complete(Claim(), fork).ok());
  api::ClaimRequest gpu = Worker("gpu");
  gpu.mutable_worker()->set_gpu(true);
  const api::Lease on_gpu = queue->Claim(gpu).value();
  EXPECT_FALSE(Claim().has_id());
  api::Outcome outcome;
  outcome.set_device("H100");
  ASSERT_TRUE(Complete(on_gpu, outcome).ok());
  queue->Leave("gpu");
  outcome.set_device("CPU");
  ASSERT_TRUE(Complete(Claim(), outcome).ok());
  ASSERT_TRUE(Complete(Claim()).ok());
  EXPECT_THAT(StatusOf(job).result().files(0).content(), HasSubstr(R"("device": "CPU, H100")"));
}

}  // namespace
}  // namespace thaw::server
