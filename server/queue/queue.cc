#include "server/queue/queue.h"

#include <SQLiteCpp/Transaction.h>

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "proto/digest.h"
#include "proto/error.h"
#include "proto/status_macros.h"
#include "server/queue/database.h"
#include "server/queue/job_record.h"

namespace thaw::server {

Queue::Queue(const BlobStore& store, QueueSettings settings)
    : store_(store), settings_(std::move(settings)), last_tick_(settings_.clock()) {}

Queue::~Queue() = default;

absl::StatusOr<std::unique_ptr<Queue>> Queue::Open(const std::filesystem::path& file,
                                                   const BlobStore& store, QueueSettings settings) {
  std::unique_ptr<Queue> queue(new Queue(store, std::move(settings)));
  const absl::MutexLock lock(&queue->mutex_);
  queue->file_name_ = file;
  const bool embedded = queue->settings_.embedded;
  std::vector<int64_t> stale_jobs;
  try {
    queue->database_ = std::make_unique<Database>(file, /*durable=*/!embedded);
    auto rows = queue->database_->Query(
        "SELECT id FROM jobs WHERE ending IS NULL AND (? OR source_hash != ?)", int{embedded},
        queue->settings_.source_hash);
    while (rows.executeStep()) stale_jobs.push_back(rows.getColumn(0).getInt64());
  } catch (const std::exception& error) {
    return absl::InternalError(absl::StrCat("cannot open ", file.string(), ": ", error.what()));
  }
  for (const int64_t job : stale_jobs) {
    queue->Fail(job, absl::AbortedError("the server was replaced during the job; submit it again"));
  }
  return queue;
}

absl::Status Queue::Transact(const std::function<absl::Status()>& body) {
  try {
    SQLite::Transaction transaction(database_->connection());
    THAW_RETURN_IF_ERROR(body());
    transaction.commit();
    return absl::OkStatus();
  } catch (const std::exception& error) {
    return absl::InternalError(absl::StrCat(file_name_, ": ", error.what()));
  }
}

JobRecord Queue::Record(int64_t job) { return {{*database_, store_, settings_.clock()}, job}; }

absl::Status Queue::CheckOwner(const std::string& owner, int64_t job) {
  if (database_->Exists("SELECT 1 FROM jobs WHERE id = ? AND owner = ?", job, owner)) return {};
  return absl::NotFoundError(absl::StrCat("there is no job ", job));
}

absl::Status Queue::CheckGrant(int64_t job, const std::string& sha256) {
  if (database_->Exists("SELECT 1 FROM job_blobs WHERE job = ? AND sha256 = ?", job, sha256)) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError("that blob is not among the job's files");
}

absl::Status Queue::CheckInput(const api::InputFile& file) const {
  if (file.has_in_place()) {
    if (settings_.embedded) return absl::OkStatus();
    return absl::PermissionDeniedError("this server reads no file in place; upload it");
  }
  THAW_ASSIGN_OR_RETURN(const int64_t size, store_.Size(file.sha256()));
  if (size == file.size()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the upload for ", file.name(), " has ", size, " bytes, not ", file.size()));
}

absl::StatusOr<int64_t> Queue::Submit(const std::string& owner, const api::JobRequest& request) {
  for (const api::InputFile& file : request.inputs()) THAW_RETURN_IF_ERROR(CheckInput(file));
  const absl::MutexLock lock(&mutex_);
  int64_t job = 0;
  THAW_RETURN_IF_ERROR(Transact([&] {
    job = JobRecord::Create({*database_, store_, settings_.clock()}, owner, settings_.source_hash,
                            request);
    return absl::OkStatus();
  }));
  Changed();
  return job;
}

absl::Status Queue::Supply(const std::string& owner, const api::SupplyRequest& request) {
  for (const api::InputFile& file : request.inputs()) THAW_RETURN_IF_ERROR(CheckInput(file));
  const absl::MutexLock lock(&mutex_);
  Changed();
  return Transact([&] {
    THAW_RETURN_IF_ERROR(CheckOwner(owner, request.job()));
    JobRecord job = Record(request.job());
    if (job.Status().state() == api::JobStatus::NEEDS_FILES) job.Supply(request.inputs());
    return absl::OkStatus();
  });
}

absl::Status Queue::Cancel(const std::string& owner, int64_t job) {
  const absl::MutexLock lock(&mutex_);
  THAW_RETURN_IF_ERROR(Transact([&] { return CheckOwner(owner, job); }));
  Fail(job, absl::CancelledError("the job was cancelled"));
  return absl::OkStatus();
}

absl::StatusOr<api::JobStatus> Queue::StatusOf(const std::string& owner, int64_t job) {
  const absl::MutexLock lock(&mutex_);
  api::JobStatus status;
  THAW_RETURN_IF_ERROR(Transact([&] {
    THAW_RETURN_IF_ERROR(CheckOwner(owner, job));
    status = Record(job).Status();
    status.set_lacks_worker(
        uptime_ - full_worker_last_heard_ > 2 * kTickTime &&
        database_->Exists("SELECT 1 FROM tasks WHERE job = ? AND state = 'ready' AND NOT intake",
                          job));
    return absl::OkStatus();
  }));
  if (const auto found = unrecorded_failures_.find(job); found != unrecorded_failures_.end()) {
    status.set_state(api::JobStatus::FAILED);
    *status.mutable_error() = ToError(found->second);
  }
  for (const auto& [id, lease] : leases_) {
    if (lease.job != job) continue;
    for (api::StageStatus& stage : *status.mutable_stages()) {
      if (stage.name() != lease.stage) continue;
      stage.set_tasks_running(stage.tasks_running() + 1);
      stage.set_done(stage.done() + lease.progress.done());
      stage.set_total(stage.total() + lease.progress.total() - lease.planned_units);
    }
  }
  return status;
}

absl::Status Queue::CheckRead(const std::string& owner, int64_t job, const std::string& sha256) {
  const absl::MutexLock lock(&mutex_);
  return Transact([&] {
    THAW_RETURN_IF_ERROR(CheckOwner(owner, job));
    return CheckGrant(job, sha256);
  });
}

std::optional<std::pair<int64_t, int64_t>> Queue::NextReady(bool intake_only) {
  std::set<int64_t> leased;
  for (const auto& [id, lease] : leases_) leased.insert(lease.task);
  auto rows = database_->Query(
      "SELECT job, id FROM tasks WHERE state = 'ready' AND intake >= ? ORDER BY job, position",
      int{intake_only});
  while (rows.executeStep()) {
    const int64_t job = rows.getColumn(0).getInt64();
    const int64_t task = rows.getColumn(1).getInt64();
    if (!leased.contains(task) && !unrecorded_failures_.contains(job)) return {{job, task}};
  }
  return std::nullopt;
}

absl::StatusOr<api::Lease> Queue::Claim(const api::Worker& worker) {
  if (worker.source_hash() != settings_.source_hash) {
    return absl::FailedPreconditionError(
        "this worker was built from other sources than the server, so their results could differ");
  }
  const absl::MutexLock lock(&mutex_);
  if (!worker.intake_only()) full_worker_last_heard_ = uptime_;
  api::Lease work;
  int64_t task = 0;
  THAW_RETURN_IF_ERROR(Transact([&] {
    while (const auto next = NextReady(worker.intake_only())) {
      Changed();
      JobRecord job = Record(next->first);
      task = next->second;
      // Another job may have done the same task since this one became ready.
      if (job.Recall(task)) continue;
      work = job.Describe(task);
      break;
    }
    return absl::OkStatus();
  }));
  if (!work.has_task()) return work;

  work.set_id(RandomToken());
  Lease& lease = leases_[work.id()] = {.worker = worker,
                                       .job = work.job(),
                                       .task = task,
                                       .fingerprint = work.fingerprint(),
                                       .kind = work.task().kind(),
                                       .stage = work.task().stage(),
                                       .planned_units = work.task().units(),
                                       .started = settings_.clock(),
                                       .last_heard = uptime_};
  lease.progress.set_total(lease.planned_units);
  for (const api::Blob* blob : BlobsOf(work)) lease.blobs.insert(blob->sha256());
  stranded_.erase(work.job());
  return work;
}

absl::StatusOr<Queue::Lease*> Queue::FindLease(const std::string& id) {
  const auto found = leases_.find(id);
  if (found == leases_.end()) return absl::AbortedError("the lease has ended");
  Lease& lease = found->second;
  lease.last_heard = uptime_;
  if (!lease.worker.intake_only()) full_worker_last_heard_ = uptime_;
  return &lease;
}

absl::StatusOr<api::InputList> Queue::ListInputs(const std::string& lease) {
  const absl::MutexLock lock(&mutex_);
  THAW_ASSIGN_OR_RETURN(const Lease* held, FindLease(lease));
  api::InputList inputs;
  THAW_RETURN_IF_ERROR(Transact([&] {
    inputs = Record(held->job).Inputs();
    return absl::OkStatus();
  }));
  return inputs;
}

absl::Status Queue::CheckRead(const std::string& lease, const std::string& sha256) {
  const absl::MutexLock lock(&mutex_);
  THAW_ASSIGN_OR_RETURN(const Lease* held, FindLease(lease));
  if (held->blobs.contains(sha256)) return absl::OkStatus();
  return Transact([&] { return CheckGrant(held->job, sha256); });
}

absl::Status Queue::Heartbeat(const api::TaskProgress& progress) {
  const absl::MutexLock lock(&mutex_);
  THAW_ASSIGN_OR_RETURN(Lease* const lease, FindLease(progress.lease()));
  lease->progress = progress;
  return absl::OkStatus();
}

absl::Status Queue::Complete(const api::Completion& completion) {
  const absl::MutexLock lock(&mutex_);
  THAW_ASSIGN_OR_RETURN(Lease* const held, FindLease(completion.lease()));
  const Lease lease = std::move(*held);
  leases_.erase(completion.lease());
  Changed();
  if (completion.has_error()) {
    Fail(lease.job, FromError(completion.error()));
    return absl::OkStatus();
  }
  absl::Status status = Transact([&] { return Accept(lease, completion); });
  if (!status.ok()) Fail(lease.job, status);
  return status;
}

absl::Status Queue::Accept(const Lease& lease, const api::Completion& completion) {
  JobRecord job = Record(lease.job);
  // Files have come since the task began, and its key would claim that it saw them: run it again.
  if (job.fingerprint() != lease.fingerprint) return absl::OkStatus();
  if (completion.has_missing()) {
    job.AwaitFiles(lease.task, completion.missing());
    return absl::OkStatus();
  }
  if (!completion.has_outcome()) return absl::InternalError("a task ended with no outcome");
  for (const api::Blob* blob : BlobsOf(completion.outcome())) {
    if (!blob->has_content()) THAW_RETURN_IF_ERROR(store_.Size(blob->sha256()).status());
  }
  job.Complete(lease.task, completion.outcome(), settings_.clock() - lease.started);
  return absl::OkStatus();
}

int Queue::LoseLeases(const std::function<bool(const Lease&)>& is_lost, const std::string& fate) {
  std::vector<Lease> lost;
  std::erase_if(leases_, [&](const auto& entry) {
    if (!is_lost(entry.second)) return false;
    lost.push_back(entry.second);
    return true;
  });
  for (const Lease& lease : lost) {
    Changed();
    const std::string story =
        absl::StrCat("during '", lease.stage.empty() ? lease.kind : lease.stage, "', the worker ",
                     lease.worker.name(), " ", fate);
    if (!lease.worker.intake_only()) stranded_[lease.job] = story;
    int losses = 0;
    absl::Status status = Transact([&] {
      losses = Record(lease.job).CountLoss(lease.task);
      return absl::OkStatus();
    });
    if (losses >= kMaxLosses) {
      status = absl::AbortedError(absl::StrCat(story, ". The task was tried ", losses, " times"));
    }
    if (!status.ok()) Fail(lease.job, status);
  }
  return lost.size();
}

bool Queue::LoseWorker(const std::string& name, const std::string& fate) {
  const absl::MutexLock lock(&mutex_);
  return LoseLeases([&](const Lease& lease) { return lease.worker.name() == name; }, fate) > 0;
}

void Queue::Tick() {
  const absl::MutexLock lock(&mutex_);
  const absl::Time now = settings_.clock();
  uptime_ += std::clamp(now - last_tick_, absl::ZeroDuration(), 2 * kTickTime);
  last_tick_ = now;
  const absl::Duration expiry = uptime_ - kLeaseTime;
  LoseLeases([&](const Lease& lease) { return lease.last_heard < expiry; },
             "stopped answering: it may have crashed or run out of memory");
  if (uptime_ - full_worker_last_heard_ <= kReplacementTime) return;
  for (const auto& [job, story] : std::exchange(stranded_, {})) {
    Fail(job, absl::AbortedError(story + ". No other worker is connected"));
  }
}

void Queue::Fail(int64_t job, const absl::Status& error) {
  std::erase_if(leases_, [&](const auto& entry) { return entry.second.job == job; });
  stranded_.erase(job);
  const absl::Status recorded = Transact([&] {
    Record(job).Fail(error);
    return absl::OkStatus();
  });
  if (!recorded.ok()) unrecorded_failures_.emplace(job, error);
  Changed();
}

void Queue::Changed() {
  ++revision_;
  changed_.SignalAll();
}

int64_t Queue::revision() const {
  const absl::MutexLock lock(&mutex_);
  return revision_;
}

bool Queue::WaitForChange(int64_t revision, absl::Duration timeout) const {
  const absl::MutexLock lock(&mutex_);
  if (revision == revision_ && !closed_) changed_.WaitWithTimeout(&mutex_, timeout);
  return !closed_;
}

void Queue::Close() {
  const absl::MutexLock lock(&mutex_);
  closed_ = true;
  Changed();
}

}  // namespace thaw::server
