// What is kept, for how long, and through what.

#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "tests/server/facility_fixture.h"

namespace {
bool next_flush_fails = false;
}

// In place of the C library's. Like Linux, it reports a failure only once.
extern "C" int fdatasync(int file) {  // NOLINT(readability-identifier-naming)
  if (!std::exchange(next_flush_fails, false)) return syscall(SYS_fdatasync, file);
  errno = EIO;
  return -1;
}

namespace thaw::server {
namespace {

using api::JobStatus;
using testing::HasSubstr;

class StorageTest : public FacilityFixture {
 protected:
  int64_t Finished(const std::string& table, const std::string& result) {
    const int64_t job = Submit("ada", table);
    EXPECT_TRUE(Complete(Claim(), Result(result)).ok());
    now += absl::Seconds(1);
    return job;
  }

  void SweepAfter(int hours) {
    now += absl::Hours(hours);
    ASSERT_EQ(facility->ledger->Sweep(), absl::OkStatus());
  }
};

TEST_F(StorageTest, AnUploadResumesAndIsVerified) {
  BlobStore& store = *facility->store;
  const BlobId blob = {"ada", Sha256Of("whole")};
  const auto put = [&](int64_t offset, const std::string& bytes) {
    return store.Put(blob, 5, offset, [&](const ChunkSink& sink) { return sink(bytes); });
  };
  EXPECT_TRUE(absl::IsDataLoss(put(0, "whale")));
  EXPECT_TRUE(absl::IsDataLoss(put(0, "wholesale")));
  EXPECT_EQ(store.Received(blob), 0);
  EXPECT_FALSE(put(0, "who").ok());
  EXPECT_FALSE(store.Has(blob));
  EXPECT_EQ(store.Received(blob), 3);
  EXPECT_TRUE(absl::IsUnavailable(put(4, "e")));
  EXPECT_TRUE(put(3, "le").ok());
  EXPECT_EQ(store.ReadAll(blob).value(), "whole");

  const auto ignore = [](std::string_view) { return absl::OkStatus(); };
  EXPECT_FALSE(store.Read(blob, 2, 4, ignore).ok());
  EXPECT_FALSE(store.Read(blob, -1, 1, ignore).ok());
  EXPECT_FALSE(store.ReadAll({"ada", "../../queue.sqlite"}).ok());
}

TEST_F(StorageTest, RetentionFreesInputsAndThenResults) {
  const int64_t job = Finished("rows", "made");
  ASSERT_TRUE(Store("ada", "never used").ok());
  SweepAfter(23);
  EXPECT_TRUE(IsStored("never used"));
  SweepAfter(76);
  EXPECT_TRUE(IsStored("rows") && !IsStored("never used"));
  SweepAfter(1);
  EXPECT_TRUE(IsStored("made") && !IsStored("rows"));
  SweepAfter(900);
  EXPECT_FALSE(IsStored("made") || StatusOf(job).has_result());
  EXPECT_EQ(StatusOf(job).state(), JobStatus::SUCCEEDED);
  EXPECT_EQ(facility->ledger->BytesOf("ada").value(), 0);
}

TEST_F(StorageTest, RetentionSparesWhatUnfinishedJobsNeed) {
  const int64_t source = Finished("rows", "made");
  const int64_t slow = Submit("ada", "slow rows");
  api::Outcome fork = Fork(1);
  *fork.mutable_continuation()->add_arguments() = Result("passed on").results(0);
  ASSERT_TRUE(Complete(Claim(), fork).ok());
  ASSERT_TRUE(Complete(Claim()).ok());
  api::JobRequest both;
  for (const int64_t job : {source, slow}) both.add_inputs()->mutable_on_server()->set_job(job);
  ASSERT_TRUE(queue->Submit(User("ada"), both).ok());
  SweepAfter(5000);
  for (const char* bytes : {"rows", "made", "slow rows", "passed on"}) EXPECT_TRUE(IsStored(bytes));
  EXPECT_THAT(facility->ledger->Delete(source).ToString(), HasSubstr("job 3 is reading"));
  EXPECT_THAT(facility->ledger->Delete(slow).ToString(), HasSubstr("cancel it first"));
}

TEST_F(StorageTest, DeletingAJobFreesOnlyWhatNoOtherHolds) {
  const int64_t first = Finished("rows", "made");
  const int64_t twin = Submit();
  const int64_t other = Finished("other rows", "other result");
  ASSERT_TRUE(facility->ledger->Delete(first).ok());
  EXPECT_TRUE(IsStored("rows") && IsStored("made"));
  ASSERT_TRUE(facility->ledger->Delete(twin).ok());
  EXPECT_FALSE(IsStored("rows") || IsStored("made"));
  EXPECT_EQ(StatusOf(Submit()).state(), JobStatus::RUNNING);

  ASSERT_TRUE(Store("ada", "other rows").ok());  // On its way to a new job.
  ASSERT_TRUE(facility->ledger->Delete(other).ok());
  EXPECT_TRUE(IsStored("other rows") && !IsStored("other result"));
}

TEST_F(StorageTest, AQuotaDropsOldUploadsButNoResult) {
  Configure("ada", [](api::Account& account) { account.set_storage_bytes(100); });
  const std::string older(30, 'a');
  const std::string newer(30, 'b');
  Finished(older, "0123456789");
  Finished(newer, "abcdefghij");
  EXPECT_TRUE(absl::IsResourceExhausted(Store("ada", std::string(101, 'c'))));
  EXPECT_TRUE(Store("ada", std::string(40, 'd')).ok());
  EXPECT_TRUE(IsStored(newer) && !IsStored(older));
  EXPECT_THAT(Store("ada", std::string(41, 'e')).ToString(), HasSubstr("the storage quota of ada"));
  EXPECT_TRUE(IsStored("0123456789") && IsStored("abcdefghij") && IsStored(std::string(40, 'd')));
  EXPECT_TRUE(Store("bob", std::string(101, 'c')).ok());
}

TEST_F(StorageTest, UnfinishedJobsAreLimited) {
  Configure("ada", [](api::Account& account) { account.set_max_jobs(1); });
  const int64_t job = Submit();
  EXPECT_TRUE(absl::IsResourceExhausted(queue->Submit(User("ada"), Request()).status()));
  ASSERT_TRUE(queue->Cancel(User("ada"), job).ok());
  Submit();
  EXPECT_TRUE(absl::IsResourceExhausted(queue->Retry(User("ada"), job)));
}

TEST_F(StorageTest, AnUploadLargerThanTheDiskIsRefusedAtOnce) {
  api::Uploads uploads;
  for (int i = 0; i < 100'000 && i * (int64_t{1} << 42) <= facility->store->FreeBytes(); ++i) {
    uploads.add_uploads()->set_sha256(Sha256Of(std::to_string(i)));
    uploads.mutable_uploads(i)->set_size(int64_t{1} << 42);
  }
  EXPECT_THAT(facility->ledger->Reserve(User("ada"), uploads).status().ToString(),
              HasSubstr("is full"));
  EXPECT_EQ(facility->ledger->BytesOf("ada").value(), 0);
}

TEST_F(StorageTest, WritesThatFailLeaveTheStateIntact) {
  const int64_t job = SubmitForked(2);
  ASSERT_TRUE(Complete(Claim()).ok());
  const api::Lease lease = Claim();
  const api::JobRequest request = Request("ada", "other rows");
  std::signal(SIGXFSZ, SIG_IGN);
  rlimit usual = {};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit none = {0, usual.rlim_max};
  setrlimit(RLIMIT_FSIZE, &none);
  const absl::Status submitted = queue->Submit(User("ada"), request).status();
  const absl::Status completed = Complete(lease);
  const JobStatus during = StatusOf(job);
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_FALSE(submitted.ok() || completed.ok());
  EXPECT_THAT(during.error().message(), HasSubstr("queue.sqlite"));

  queue->Tick();
  ASSERT_EQ(queue->Retry(User("ada"), job), absl::OkStatus());
  EXPECT_EQ(Claim().task().kind(), "1");
  EXPECT_EQ(queue->List(User("ada"), {})->jobs_size(), 1);
}

TEST_F(StorageTest, WhatFailedToBeFlushedIsNotLaterCalledSafe) {
  next_flush_fails = true;
  EXPECT_FALSE(Store("ada", "rows").ok());
  EXPECT_EQ(facility->store->Received({"ada", Sha256Of("rows")}), 0);

  const api::JobRequest request = Request();
  if (!dir.Has("state/queue.sqlite-wal")) GTEST_SKIP() << "SQLite itself flushes on this disk";
  next_flush_fails = true;
  EXPECT_FALSE(queue->Submit(User("ada"), request).ok());
  EXPECT_THAT(facility->database->Flush().ToString(), HasSubstr("Restart the server"));
  Reopen();
  EXPECT_TRUE(queue->Submit(User("ada"), request).ok());
}

TEST_F(StorageTest, AServerCanStartFromABackup) {
  const int64_t done = Finished("old rows", "made");
  SubmitForked(2);
  ASSERT_TRUE(Complete(Claim()).ok());
  const std::string token = facility->accounts->IssueToken("ada", Accounts::Kind::kIssued).value();
  ASSERT_EQ(facility->Backup(dir / "copies/monday"), absl::OkStatus());
  EXPECT_FALSE(facility->Backup(dir / "copies/monday").ok());
  EXPECT_FALSE(facility->Backup(dir / "state/monday").ok());
  Configure("bob", [&](api::Account& account) { account.add_roots(dir / "copies"); });
  EXPECT_THAT(facility->Backup(dir / "copies/tuesday").ToString(), HasSubstr("read by bob"));

  ASSERT_TRUE(facility->ledger->Delete(done).ok());
  Reopen("copies/monday");
  EXPECT_TRUE(StatusOf(done).has_result() && IsStored("made"));
  EXPECT_EQ(Claim().task().kind(), "1");
  EXPECT_TRUE(facility->accounts->Authenticate(token).ok());
}

TEST_F(StorageTest, RefusesALaterSchema) {
  ASSERT_TRUE(facility->database
                  ->Transact([&] {
                    facility->database->Run("PRAGMA user_version = 1000");
                    return absl::OkStatus();
                  })
                  .ok());
  EXPECT_THAT(Open().status().ToString(), HasSubstr("a later release"));
}

}  // namespace
}  // namespace thaw::server
