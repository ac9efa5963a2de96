#pragma once

// Jobs, tasks and leases: all that the server decides.
//
// Jobs and tasks are in SQLite. Leases are only in memory, so a claim writes nothing, and after a
// restart their tasks are simply ready again. A lease's id is random and is void once the lease has
// ended, which fences off a worker that was given up for lost.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "proto/service.pb.h"
#include "server/store/blob_store.h"

namespace thaw::server {

class Database;
class JobRecord;

// A lease ends after this long without a heartbeat.
constexpr absl::Duration kLeaseTime = absl::Seconds(15);
// A task that loses this many workers fails its job.
constexpr int kMaxLosses = 3;
// A job that has lost a worker fails if no other is heard from for this long.
constexpr absl::Duration kReplacementTime = absl::Seconds(30);
// How often to call Tick, and to repeat a Claim that found nothing.
constexpr absl::Duration kTickTime = absl::Seconds(1);

struct QueueSettings {
  // For the server of a single thaw command: inputs may lie in place, the jobs of earlier commands
  // are over, and a commit need not survive a power cut.
  bool embedded = false;
  std::string source_hash;
  std::function<absl::Time()> clock = absl::Now;
};

// Thread-safe. A call that fails changes nothing, unless it says otherwise. To any but its owner, a
// job does not exist. A call on a lease that has ended fails with kAborted.
class Queue {
 public:
  // `store` must outlive the queue.
  static absl::StatusOr<std::unique_ptr<Queue>> Open(const std::filesystem::path& file,
                                                     const BlobStore& store,
                                                     QueueSettings settings);
  ~Queue();

  absl::StatusOr<int64_t> Submit(const std::string& owner, const api::JobRequest& request);
  absl::Status Supply(const std::string& owner, const api::SupplyRequest& request);
  absl::Status Cancel(const std::string& owner, int64_t job);
  absl::StatusOr<api::JobStatus> StatusOf(const std::string& owner, int64_t job);
  absl::Status CheckRead(const std::string& owner, int64_t job, const std::string& sha256);

  // The first ready task of the oldest job. The lease has no id if there is none.
  absl::StatusOr<api::Lease> Claim(const api::Worker& worker);
  absl::StatusOr<api::InputList> ListInputs(const std::string& lease);
  absl::Status CheckRead(const std::string& lease, const std::string& sha256);
  absl::Status Heartbeat(const api::TaskProgress& progress);
  // Ends the lease. If the completion cannot be recorded, the job fails.
  absl::Status Complete(const api::Completion& completion);

  // Ends the leases of a worker that is known to be gone, and says whether it had any. `fate`
  // continues the words "the worker".
  bool LoseWorker(const std::string& name, const std::string& fate);
  // Ends the leases that have expired.
  void Tick();

  // Counts the changes to jobs and tasks, other than progress within a task.
  int64_t revision() const;
  // Returns once the revision differs, or the time is up. False if the queue is closed.
  bool WaitForChange(int64_t revision, absl::Duration timeout) const;
  // Wakes those who wait.
  void Close();

 private:
  struct Lease {
    api::Worker worker;
    int64_t job;
    int64_t task;
    std::string fingerprint;
    std::string kind;
    std::string stage;
    double planned_units;
    api::TaskProgress progress;
    std::set<std::string> blobs;  // Besides the job's inputs.
    absl::Time started;
    absl::Duration last_heard;  // In uptime.
  };

  Queue(const BlobStore& store, QueueSettings settings);

  // Runs `body` in a transaction, which is committed if it returns OK.
  absl::Status Transact(const std::function<absl::Status()>& body)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  JobRecord Record(int64_t job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckOwner(const std::string& owner, int64_t job)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckGrant(int64_t job, const std::string& sha256)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckInput(const api::InputFile& file) const;
  absl::StatusOr<Lease*> FindLease(const std::string& id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The job and the task.
  std::optional<std::pair<int64_t, int64_t>> NextReady(bool intake_only)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Accept(const Lease& lease, const api::Completion& completion)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  int LoseLeases(const std::function<bool(const Lease&)>& is_lost, const std::string& fate)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Fail(int64_t job, const absl::Status& error) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Changed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const BlobStore& store_;
  const QueueSettings settings_;
  std::string file_name_;

  mutable absl::Mutex mutex_;
  mutable absl::CondVar changed_;
  std::unique_ptr<Database> database_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Lease> leases_ ABSL_GUARDED_BY(mutex_);
  // Jobs that have lost a worker and found no other since, with the story.
  std::map<int64_t, std::string> stranded_ ABSL_GUARDED_BY(mutex_);
  // Failures that the database could not take, as when the disk is full.
  std::map<int64_t, absl::Status> unrecorded_failures_ ABSL_GUARDED_BY(mutex_);
  // Time during which the server was there to listen. It stands still while the machine sleeps or
  // the job is suspended from the terminal, so that no lease expires for that.
  absl::Duration uptime_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_tick_ ABSL_GUARDED_BY(mutex_);
  absl::Duration full_worker_last_heard_ ABSL_GUARDED_BY(mutex_);
  int64_t revision_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace thaw::server
