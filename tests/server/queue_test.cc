#include "server/queue/queue.h"

#include <algorithm>
#include <random>

#include "gmock/gmock.h"
#include "proto/digest.h"
#include "server/queue/database.h"
#include "tests/support/scratch.h"

namespace thaw::server {
namespace {

using api::JobStatus;
using testing::HasSubstr;

class QueueTest : public testing::Test {
 protected:
  QueueTest() { Reopen(); }

  absl::StatusOr<std::unique_ptr<Queue>> Open() {
    queue.reset();
    return Queue::Open(dir / "queue", store,
                       {.source_hash = sources, .clock = [&] { return now; }});
  }
  void Reopen() { queue = Open().value(); }

  api::InputFile Uploaded(const std::string& name, const std::string& bytes) const {
    api::InputFile file;
    file.set_name(name);
    file.set_size(bytes.size());
    file.set_sha256(Sha256Of(bytes));
    EXPECT_TRUE(store.Put(file.sha256(), [&](const ChunkSink& sink) { return sink(bytes); }).ok());
    return file;
  }

  int64_t Submit(const std::string& owner = "ada", const std::string& table = "rows") const {
    api::JobRequest request;
    request.set_command("job");
    *request.add_inputs() = Uploaded("table", table);
    return queue->Submit(owner, request).value();
  }

  api::Lease Claim(const std::string& name = "worker", bool intake_only = false) const {
    api::Worker worker;
    worker.set_name(name);
    worker.set_source_hash(sources);
    worker.set_intake_only(intake_only);
    return queue->Claim(worker).value();
  }

  absl::Status Complete(const api::Lease& lease, const api::Outcome& outcome = {}) const {
    api::Completion completion;
    completion.set_lease(lease.id());
    *completion.mutable_outcome() = outcome;
    completion.mutable_outcome()->set_units(lease.task().units());
    return queue->Complete(completion);
  }

  absl::Status Beat(const api::Lease& lease, double done = 0) const {
    api::TaskProgress progress;
    progress.set_lease(lease.id());
    progress.set_done(done);
    progress.set_total(lease.task().units());
    return queue->Heartbeat(progress);
  }

  // Children of the kinds "0", "1" and so on, of 10 units each, and then "merge".
  static api::Outcome Fork(int children) {
    api::Outcome outcome;
    outcome.mutable_continuation()->set_kind("merge");
    for (int i = 0; i < children; ++i) {
      api::TaskSpec& child = *outcome.add_children();
      child.set_kind(std::to_string(i));
      child.add_files("table");
      child.set_stage("Working");
      child.set_units(10);
    }
    return outcome;
  }

  int64_t SubmitForked(int children) const {
    const int64_t job = Submit();
    EXPECT_TRUE(Complete(Claim(), Fork(children)).ok());
    return job;
  }

  static api::Outcome Output(const std::string& bytes) {
    api::Outcome outcome;
    api::Blob& blob = *outcome.mutable_outputs()->add_blobs();
    blob.set_sha256(Sha256Of(bytes));
    blob.set_content(bytes);
    return outcome;
  }

  void Pass(absl::Duration time) {
    for (const absl::Time end = now + time; now < end;) {
      now += kTickTime;
      queue->Tick();
    }
  }

  JobStatus StatusOf(int64_t job) const { return queue->StatusOf("ada", job).value(); }

  Scratch dir;
  BlobStore store = BlobStore::Open(dir / "blobs").value();
  absl::Time now;
  std::string sources = "first";
  std::unique_ptr<Queue> queue;
};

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
    EXPECT_TRUE(queue->LoseWorker("victim", "blew up"));
  }
  EXPECT_THAT(StatusOf(deadly).error().message(), HasSubstr("the worker victim blew up"));
  EXPECT_EQ(Claim().job(), harmless);
}

TEST_F(QueueTest, AJobWaitsForAFirstWorkerButNotForeverForALostOne) {
  const int64_t job = SubmitForked(1);
  EXPECT_FALSE(Claim("small", /*intake_only=*/true).has_id());
  Pass(2 * kReplacementTime);
  EXPECT_EQ(StatusOf(job).state(), JobStatus::RUNNING);
  EXPECT_TRUE(StatusOf(job).lacks_worker());
  Claim();
  EXPECT_FALSE(StatusOf(job).lacks_worker());
  Pass(kReplacementTime + kTickTime);
  EXPECT_THAT(StatusOf(job).error().message(), HasSubstr("No other worker is connected"));
}

TEST_F(QueueTest, MemoryIsKeyedByOwnerInputAndSources) {
  Submit();
  ASSERT_TRUE(Complete(Claim()).ok());
  EXPECT_EQ(StatusOf(Submit()).state(), JobStatus::SUCCEEDED);
  EXPECT_EQ(StatusOf(Submit("ada", "other rows")).state(), JobStatus::RUNNING);
  EXPECT_EQ(queue->StatusOf("bob", Submit("bob"))->state(), JobStatus::RUNNING);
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
  ASSERT_TRUE(queue->Complete(needy).ok());
  ASSERT_EQ(StatusOf(job).state(), JobStatus::NEEDS_FILES);

  api::SupplyRequest supply;
  supply.set_job(job);
  *supply.add_inputs() = Uploaded("table", "pixels");
  supply.mutable_inputs(0)->set_reference("stack");
  ASSERT_TRUE(queue->Supply("ada", supply).ok());
  ASSERT_TRUE(Complete(unaware).ok());
  const api::Lease again = Claim();
  EXPECT_EQ(again.task().kind(), "0");
  EXPECT_EQ(queue->ListInputs(again.id())->files_size(), 2);
}

TEST_F(QueueTest, ReadsReachOnlyOnesOwnBlobs) {
  const int64_t job = Submit();
  Submit("bob", "secret");
  const std::string lease = Claim().id();
  EXPECT_TRUE(queue->CheckRead(lease, Sha256Of("rows")).ok());
  EXPECT_FALSE(queue->CheckRead(lease, Sha256Of("secret")).ok());
  EXPECT_TRUE(queue->CheckRead("ada", job, Sha256Of("rows")).ok());
  EXPECT_FALSE(queue->CheckRead("ada", job, Sha256Of("secret")).ok());
  EXPECT_FALSE(queue->CheckRead("bob", job, Sha256Of("rows")).ok());
  EXPECT_TRUE(absl::IsNotFound(queue->Cancel("bob", job)));
  ASSERT_TRUE(queue->Cancel("ada", job).ok());
  EXPECT_FALSE(queue->CheckRead(lease, Sha256Of("rows")).ok());
  EXPECT_EQ(StatusOf(job).state(), JobStatus::CANCELLED);
}

TEST_F(QueueTest, ASharedServerReadsNothingInPlace) {
  api::JobRequest request;
  request.add_inputs()->mutable_in_place()->set_path(dir.Write("file", ""));
  EXPECT_TRUE(absl::IsPermissionDenied(queue->Submit("ada", request).status()));
}

TEST_F(QueueTest, AnOutcomeWithoutItsBlobFailsTheJob) {
  const int64_t job = Submit();
  api::Outcome outcome;
  outcome.add_results()->set_sha256(Sha256Of("never sent"));
  EXPECT_FALSE(Complete(Claim(), outcome).ok());
  EXPECT_EQ(StatusOf(job).state(), JobStatus::FAILED);
}

TEST_F(QueueTest, AJobSurvivesARestartButNotAnUpgrade) {
  const int64_t job = SubmitForked(2);
  ASSERT_TRUE(Complete(Claim()).ok());
  const api::Lease before = Claim();
  Reopen();
  EXPECT_TRUE(absl::IsAborted(Complete(before)));
  EXPECT_EQ(Claim().task().kind(), "1");

  api::Worker old;
  old.set_source_hash(std::exchange(sources, "second"));
  Reopen();
  EXPECT_EQ(StatusOf(job).state(), JobStatus::FAILED);
  EXPECT_TRUE(absl::IsFailedPrecondition(queue->Claim(old).status()));
}

TEST_F(QueueTest, RefusesALaterSchema) {
  queue.reset();
  Database(dir / "queue", false).Run("PRAGMA user_version = 1000");
  EXPECT_THAT(Open().status().ToString(), HasSubstr("a later release"));
}

TEST_F(QueueTest, TheStoreKeepsOnlyWhatMatchesItsDigest) {
  const std::string digest = Sha256Of("whole");
  EXPECT_TRUE(
      absl::IsDataLoss(store.Put(digest, [](const ChunkSink& sink) { return sink("who"); })));
  EXPECT_FALSE(store.Has(digest));
  EXPECT_TRUE(std::filesystem::is_empty(dir / "blobs/incoming"));
  Uploaded("file", "whole");
  EXPECT_EQ(store.Read(digest, 1, 4).value(), "hole");
  EXPECT_FALSE(store.Read(digest, 2, 4).ok());
  EXPECT_FALSE(store.Read(digest, -1, 1).ok());
  EXPECT_FALSE(store.Read("../queue", 0, 1).ok());
}

}  // namespace
}  // namespace thaw::server
