#pragma once

// Jobs, tasks and leases: all that the server decides. Jobs and tasks are in SQLite. Leases and the
// order of the ready tasks are only in memory, so a claim writes nothing.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/access/accounts.h"
#include "server/clock.h"
#include "server/queue/job_record.h"
#include "server/queue/roster.h"
#include "server/queue/scheduler.h"

namespace thaw::server {

// A task that loses this many workers fails its job. Shared workers also die of much that is not
// the task's doing, and which looks the same; a private server's hardly do.
constexpr int kMaxLosses = 15;
constexpr int kMaxPrivateLosses = 3;
// How often to call Tick.
constexpr absl::Duration kTickTime = absl::Seconds(1);

struct QueueSettings {
  // For the server of a single thaw command: inputs may lie anywhere, and the jobs of earlier
  // commands are over.
  bool embedded = false;
  std::string source_hash;
  // A worker is given up after this long without a word.
  absl::Duration lease_time = absl::Seconds(15);
  Clock clock = absl::Now;
};

// The counts are since the server started.
struct QueueFigures {
  int64_t jobs_unfinished = 0;
  int64_t backlog = 0;  // Ready tasks that more workers could take.
  int64_t worker_arrivals = 0;
  std::map<api::JobStatus::State, int64_t> jobs_ended;
  int64_t tasks_done = 0;
  int64_t tasks_lost = 0;
  double task_seconds = 0;
};

// Thread-safe. A call that fails changes nothing, unless it says otherwise; one that succeeds has
// flushed its change to the disk. To a caller who may not see it, a job does not exist. A call on a
// lease that has ended fails with kAborted.
class Queue {
 public:
  using Caller = const api::Account&;

  // The parts must outlive the queue.
  static absl::StatusOr<std::unique_ptr<Queue>> Open(Database& database, const BlobStore& store,
                                                     const Accounts& accounts,
                                                     QueueSettings settings);

  // What users change: queue_jobs.cc.

  absl::StatusOr<int64_t> Submit(Caller caller, const api::JobRequest& request);
  absl::Status Supply(Caller caller, const api::SupplyRequest& request);
  absl::Status Prioritize(Caller caller, int64_t job, int priority);
  absl::Status Cancel(Caller caller, int64_t job);
  absl::Status Retry(Caller caller, int64_t job);
  // After a change to the account.
  void UpdateLimits(const api::Account& account);

  // What they see: queue_views.cc.

  absl::StatusOr<std::string> OwnerOf(Caller caller, int64_t job);
  // With the notable events after that number, if one is given.
  absl::StatusOr<api::JobStatus> StatusOf(Caller caller, int64_t job,
                                          std::optional<int64_t> events_after = std::nullopt);
  absl::StatusOr<api::JobList> List(Caller caller, const api::JobFilter& filter);
  absl::StatusOr<api::Log> ReadLog(Caller caller, const api::LogRequest& request);
  absl::StatusOr<BlobId> BlobOfJob(Caller caller, int64_t job, const std::string& sha256);
  // If a name is given, only those who go by it.
  api::WorkerList ListWorkers(Caller caller, const std::string& name = "");
  QueueFigures Figures();
  // Counts the job's changes, other than progress within a stage.
  int64_t RevisionOf(int64_t job);
  // Returns once the revision differs, or the time is up. False if the queue is closed.
  bool AwaitChange(int64_t job, int64_t revision, absl::Duration timeout);

  // For workers: queue_tasks.cc.

  // Ends the worker's last lease. The new one has no id if no task came in time. `still_wanted`
  // is asked before each attempt, and must be quick.
  absl::StatusOr<api::Lease> Claim(
      const api::ClaimRequest& request,
      const std::function<bool()>& still_wanted = [] { return true; });
  absl::StatusOr<AccountHandle> OwnerOfLease(const std::string& lease);
  absl::StatusOr<api::InputList> ListInputs(const std::string& lease);
  absl::StatusOr<BlobId> BlobOfLease(const std::string& lease, const std::string& sha256);
  absl::Status Heartbeat(const api::TaskProgress& progress);
  // Ends the lease, and may give the next. If the completion cannot be recorded, the job fails.
  absl::StatusOr<api::Lease> Complete(api::Completion completion);
  // Its task is ready again, and is not blamed.
  void Leave(const std::string& worker_id);
  // Gives up the workers that go by this name, and says whether they had tasks. `fate` continues
  // the words "the worker".
  bool LoseWorkers(const std::string& name, const std::string& fate);
  absl::Status Drain(const api::DrainRequest& request);
  // Gives up the workers that have been silent.
  void Tick();

  // Wakes those who wait.
  void Close();

 private:
  struct OpenJob {
    absl::CondVar changed;
    int64_t revision = 1;
    std::string stage;  // Of the task that was claimed last.
  };

  Queue(Database& database, const BlobStore& store, const Accounts& accounts,
        QueueSettings settings);

  // These need the mutex.

  // Runs `body` in a transaction, and lets the jobs go on that waited for those that it has ended.
  absl::Status Transact(const std::function<absl::Status(Change&)>& body);
  void Learn(const Change& change);
  void Announce(int64_t job);
  void Forget(int64_t job);
  // The job stops even if that cannot be recorded.
  absl::Status Fail(int64_t job, const absl::Status& error);
  absl::Status Recover();
  // After an upgrade: other sources may cut the job into other tasks.
  absl::Status Restart(int64_t job);
  api::Lease TryClaim(Member& member, int64_t held_job);
  absl::StatusOr<Member*> HearFrom(const std::string& lease);
  Lease EndLease(Member& member);
  void Charge(Lease& lease);
  void HandBack(Member& member);
  void Lose(Member& member, const std::string& fate);
  bool LoseIf(const std::function<bool(const Member&)>& is_lost, const std::string& fate);
  void AddLiveFigures(api::JobStatus& status);

  // These do not.

  // Transact, under the mutex, and then a flush.
  absl::Status Commit(const std::function<absl::Status(Change&)>& body);
  absl::StatusOr<JobRecord> Find(Change& change, Caller caller, int64_t job);
  absl::StatusOr<api::InputList> Locate(const std::string& owner, const InputFiles& files) const;
  // Those with which to start the job again.
  absl::StatusOr<api::InputList> LocateAgain(const std::string& owner,
                                             const api::JobRequest& request,
                                             const api::InputList& earlier) const;
  // The slow steps before a completion is recorded. Returns the missing files that it has found.
  absl::StatusOr<api::InputList> Unpack(api::Completion& completion);

  Database& database_;
  const BlobStore& store_;
  const Accounts& accounts_;
  const QueueSettings settings_;

  absl::Mutex mutex_;  // Guards all that follows. It is taken before the database's.
  absl::CondVar work_came_;
  Scheduler scheduler_;
  Roster roster_;
  std::map<int64_t, std::shared_ptr<OpenJob>> open_jobs_;
  // Failures that the database could not take, as when the disk is full.
  std::map<int64_t, absl::Status> unrecorded_failures_;
  QueueFigures figures_;
  // Time during which the server was there to listen. It stands still while the machine sleeps or
  // the job is suspended from the terminal, so that no lease expires for that.
  absl::Duration uptime_;
  absl::Time last_tick_;
  bool closed_ = false;
};

}  // namespace thaw::server
