// The part of Queue that keeps its memory in step with the database.

#include "server/queue/queue.h"

#include "proto/log.h"
#include "proto/status_macros.h"

namespace thaw::server {

Queue::Queue(Database& database, const BlobStore& store, const Accounts& accounts,
             QueueSettings settings)
    : database_(database),
      store_(store),
      accounts_(accounts),
      settings_(std::move(settings)),
      last_tick_(settings_.clock()) {}

absl::StatusOr<std::unique_ptr<Queue>> Queue::Open(Database& database, const BlobStore& store,
                                                   const Accounts& accounts,
                                                   QueueSettings settings) {
  std::unique_ptr<Queue> queue(new Queue(database, store, accounts, std::move(settings)));
  const api::AccountList known = accounts.List();
  for (const api::Account& account : known.accounts()) queue->UpdateLimits(account);
  const absl::MutexLock lock(&queue->mutex_);
  THAW_RETURN_IF_ERROR(queue->Recover());
  return queue;
}

absl::Status Queue::Recover() {
  std::vector<int64_t> stale_jobs;
  THAW_RETURN_IF_ERROR(Transact([&](Change& change) {
    for (Rows rows = database_.Query("SELECT name FROM drained"); rows.Next();) {
      roster_.SetDrained(rows.Text(0), true);
    }
    Rows jobs = database_.Query(
        "SELECT id, source_hash FROM jobs INDEXED BY unfinished_jobs WHERE ended IS NULL");
    while (jobs.Next()) {
      const int64_t job = jobs.Int(0);
      if (settings_.embedded || jobs.Text(1) != settings_.source_hash) {
        stale_jobs.push_back(job);
        continue;
      }
      change.opened.push_back(JobRecord(change, job).header());
      Rows tasks = database_.Query(
          "SELECT id, position, need FROM tasks WHERE job = ? AND state = 'ready'", job);
      while (tasks.Next()) {
        change.ready.push_back({job, tasks.Int(0), tasks.Text(1), static_cast<Need>(tasks.Int(2))});
      }
    }
    return absl::OkStatus();
  }));
  for (const int64_t id : stale_jobs) {
    const absl::Status status =
        settings_.embedded ? absl::CancelledError("the command was interrupted") : Restart(id);
    if (!status.ok()) Fail(id, status).IgnoreError();
  }
  return absl::OkStatus();
}

absl::Status Queue::Restart(int64_t job) {
  std::string owner;
  api::JobRequest request;
  api::InputList earlier;
  THAW_RETURN_IF_ERROR(Transact([&](Change& change) {
    JobRecord record(change, job);
    owner = record.header().owner();
    request = record.Request();
    earlier = record.Inputs();
    return absl::OkStatus();
  }));
  THAW_ASSIGN_OR_RETURN(const api::InputList inputs, LocateAgain(owner, request, earlier));
  return Transact([&](Change& change) {
    JobRecord record(change, job);
    if (record.header().has_ended()) return absl::OkStatus();
    record.Log("the server was upgraded, so the job starts again", /*notable=*/true);
    return record.Start(inputs.files());
  });
}

absl::Status Queue::Transact(const std::function<absl::Status(Change&)>& body) {
  Change change = {database_, store_, settings_.source_hash, settings_.clock()};
  THAW_RETURN_IF_ERROR(database_.Transact([&] {
    THAW_RETURN_IF_ERROR(body(change));
    for (size_t i = 0; i < change.ended.size(); ++i) {  // It may grow.
      const int64_t source = change.ended[i].id();
      for (const int64_t job : database_.Ids("SELECT job FROM sources WHERE source = ?", source)) {
        JobRecord(change, job).CheckSources();
      }
    }
    return absl::OkStatus();
  }));
  Learn(change);
  return absl::OkStatus();
}

absl::Status Queue::Commit(const std::function<absl::Status(Change&)>& body) {
  {
    const absl::MutexLock lock(&mutex_);
    THAW_RETURN_IF_ERROR(Transact(body));
  }
  return database_.Flush();
}

void Queue::Learn(const Change& change) {
  for (const api::JobStatus& job : change.opened) {
    open_jobs_.try_emplace(job.id(), std::make_shared<OpenJob>());
    scheduler_.AddJob(job.id(), job.owner(), job.priority());
  }
  for (const ReadyTask& task : change.ready) scheduler_.Add(task);
  if (!change.ready.empty()) work_came_.SignalAll();
  for (const int64_t job : change.noteworthy) Announce(job);
  for (const api::JobStatus& job : change.ended) {
    ++figures_.jobs_ended[job.state()];
    unrecorded_failures_.erase(job.id());
    Forget(job.id());
  }
  for (const std::string& line : change.log) LogInfo(line);
}

void Queue::Announce(int64_t job) {
  const auto found = open_jobs_.find(job);
  if (found == open_jobs_.end()) return;
  ++found->second->revision;
  found->second->changed.SignalAll();
}

void Queue::Forget(int64_t job) {
  for (auto& [id, member] : roster_.members()) {
    if (member.lease && member.lease->task.job == job) EndLease(member);
  }
  Announce(job);
  open_jobs_.erase(job);
  scheduler_.RemoveJob(job);
  work_came_.SignalAll();  // So that workers free what they have prepared.
}

absl::Status Queue::Fail(int64_t job, const absl::Status& error) {
  absl::Status recorded = Transact([&](Change& change) {
    JobRecord(change, job).Fail(error);
    return absl::OkStatus();
  });
  if (!recorded.ok()) {
    unrecorded_failures_.emplace(job, error);
    Forget(job);
  }
  return recorded;
}

int64_t Queue::RevisionOf(int64_t job) {
  const absl::MutexLock lock(&mutex_);
  const auto found = open_jobs_.find(job);
  return found == open_jobs_.end() ? 0 : found->second->revision;
}

bool Queue::AwaitChange(int64_t job, int64_t revision, absl::Duration timeout) {
  const absl::MutexLock lock(&mutex_);
  const auto found = open_jobs_.find(job);
  if (found != open_jobs_.end() && found->second->revision == revision && !closed_) {
    const std::shared_ptr<OpenJob> kept = found->second;  // The job may end in the meantime.
    kept->changed.WaitWithTimeout(&mutex_, timeout);
  }
  return !closed_;
}

void Queue::Close() {
  const absl::MutexLock lock(&mutex_);
  closed_ = true;
  work_came_.SignalAll();
  for (const auto& [id, job] : open_jobs_) job->changed.SignalAll();
}

}  // namespace thaw::server
