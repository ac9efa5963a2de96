// The part of Queue that tells users how things stand.

#include <algorithm>

#include "proto/error.h"
#include "proto/status_macros.h"
#include "server/queue/queue.h"

namespace thaw::server {
namespace {

constexpr int kMaxPage = 1000;

void AddEvents(Rows rows, google::protobuf::RepeatedPtrField<api::Event>& events) {
  while (rows.Next()) {
    api::Event& event = *events.Add();
    event.set_number(rows.Int(0));
    event.set_date(rows.Real(1));
    event.set_notable(rows.Int(2) != 0);
    event.set_text(rows.Text(3));
  }
}

std::vector<int64_t> JobsOf(Database& database, const std::string& owner,
                            const api::JobFilter& filter) {
  const int64_t before = filter.has_before() ? filter.before() : INT64_MAX;
  const int limit = std::clamp(filter.limit(), 0, kMaxPage);
  if (filter.unfinished()) {
    return database.Ids(
        "SELECT id FROM jobs INDEXED BY unfinished_jobs WHERE ended IS NULL AND (? OR owner = ?) "
        "AND id < ? ORDER BY id DESC LIMIT ?",
        int{filter.all_users()}, owner, before, limit);
  }
  if (filter.all_users()) {
    return database.Ids("SELECT id FROM jobs WHERE id < ? ORDER BY id DESC LIMIT ?", before, limit);
  }
  return database.Ids("SELECT id FROM jobs WHERE owner = ? AND id < ? ORDER BY id DESC LIMIT ?",
                      owner, before, limit);
}

}  // namespace

absl::StatusOr<std::string> Queue::OwnerOf(Caller caller, int64_t job) {
  std::string owner;
  const absl::MutexLock lock(&mutex_);
  THAW_RETURN_IF_ERROR(Transact([&](Change& change) {
    THAW_ASSIGN_OR_RETURN(const JobRecord record, Find(change, caller, job));
    owner = record.header().owner();
    return absl::OkStatus();
  }));
  return owner;
}

void Queue::AddLiveFigures(api::JobStatus& status) {
  if (status.has_ended()) return;
  if (const auto found = unrecorded_failures_.find(status.id());
      found != unrecorded_failures_.end()) {
    status.set_state(api::JobStatus::FAILED);
    status.set_ended(DateOf(last_tick_));
    *status.mutable_error() = ToError(found->second);
    return;
  }
  // Just after a start, workers are still on their way.
  status.set_lacks_worker(uptime_ > 2 * kTickTime && scheduler_.AwaitsWorker(status.id()) &&
                          !roster_.HasFullWorker() && !settings_.embedded);
  for (const auto& [id, member] : roster_.members()) {
    if (!member.lease || member.lease->task.job != status.id()) continue;
    const Lease& lease = *member.lease;
    for (api::StageStatus& stage : *status.mutable_stages()) {
      if (stage.name() != lease.stage) continue;
      stage.set_tasks_running(stage.tasks_running() + 1);
      stage.set_done(stage.done() + lease.progress.done());
      stage.set_total(stage.total() + lease.progress.total() - lease.planned_units);
    }
  }
}

absl::StatusOr<api::JobStatus> Queue::StatusOf(Caller caller, int64_t job,
                                               std::optional<int64_t> events_after) {
  api::JobStatus status;
  {
    const absl::MutexLock lock(&mutex_);
    THAW_RETURN_IF_ERROR(Transact([&](Change& change) {
      THAW_ASSIGN_OR_RETURN(JobRecord record, Find(change, caller, job));
      status = record.Status();
      // An administrator's client must not go looking for somebody else's files.
      if (status.owner() != caller.name()) status.clear_missing();
      const bool has_results = status.has_ended() && !(status.dry_run() && status.has_error());
      if (auto result = has_results ? record.Result() : std::nullopt) {
        *status.mutable_result() = *std::move(result);
      }
      if (!events_after) return absl::OkStatus();
      AddEvents(database_.Query("SELECT number, date, notable, text FROM events INDEXED BY "
                                "notable_events WHERE job = ? AND number > ? AND notable",
                                job, *events_after),
                *status.mutable_events());
      return absl::OkStatus();
    }));
    AddLiveFigures(status);
  }
  // Nobody hears of an end that a power cut could undo.
  if (status.has_ended()) THAW_RETURN_IF_ERROR(database_.Flush());
  return status;
}

absl::StatusOr<api::JobList> Queue::List(Caller caller, const api::JobFilter& filter) {
  if (filter.all_users() && caller.role() != api::Account::ADMIN) {
    return absl::PermissionDeniedError("only an administrator can list everybody's jobs");
  }
  api::JobList list;
  const absl::MutexLock lock(&mutex_);
  THAW_RETURN_IF_ERROR(Transact([&](Change& change) {
    for (const int64_t job : JobsOf(database_, caller.name(), filter)) {
      api::JobStatus& status = *list.add_jobs() = JobRecord(change, job).Status();
      status.clear_missing();
      AddLiveFigures(status);
    }
    return absl::OkStatus();
  }));
  return list;
}

absl::StatusOr<api::Log> Queue::ReadLog(Caller caller, const api::LogRequest& request) {
  THAW_RETURN_IF_ERROR(OwnerOf(caller, request.job()).status());
  api::Log log;
  THAW_RETURN_IF_ERROR(database_.Transact([&] {
    AddEvents(database_.Query("SELECT number, date, notable, text FROM events "
                              "WHERE job = ? AND number > ? ORDER BY number LIMIT ?",
                              request.job(), request.after(), kMaxPage),
              *log.mutable_events());
    return absl::OkStatus();
  }));
  return log;
}

absl::StatusOr<BlobId> Queue::BlobOfJob(Caller caller, int64_t job, const std::string& sha256) {
  THAW_ASSIGN_OR_RETURN(const std::string owner, OwnerOf(caller, job));
  THAW_RETURN_IF_ERROR(database_.Transact([&] {
    return database_.Exists("SELECT 1 FROM holds WHERE job = ? AND sha256 = ?", job, sha256)
               ? absl::OkStatus()
               : absl::PermissionDeniedError("that blob is not among the job's files");
  }));
  return BlobId{owner, sha256};
}

api::WorkerList Queue::ListWorkers(Caller caller, const std::string& name) {
  api::WorkerList list;
  const absl::MutexLock lock(&mutex_);
  for (const auto& [id, member] : roster_.members()) {
    if (!name.empty() && !GoesBy(member.worker, name)) continue;
    api::WorkerStatus& status = *list.add_workers();
    status.set_name(member.worker.name());
    status.set_device(member.worker.device());
    status.set_threads(member.worker.threads());
    status.set_intake_only(member.worker.intake_only());
    status.set_drained(member.drained);
    status.set_busy(member.lease.has_value());
    status.set_tasks_done(member.tasks_done);
    status.set_joined(DateOf(member.joined));
    if (!member.lease || !MaySee(caller, member.lease->owner)) continue;
    status.set_job(member.lease->task.job);
    status.set_stage(member.lease->stage);
  }
  std::sort(list.mutable_workers()->pointer_begin(), list.mutable_workers()->pointer_end(),
            [](const auto* left, const auto* right) { return left->name() < right->name(); });
  return list;
}

QueueFigures Queue::Figures() {
  const absl::MutexLock lock(&mutex_);
  figures_.jobs_unfinished = open_jobs_.size();
  figures_.backlog = scheduler_.Backlog();
  figures_.worker_arrivals = roster_.arrivals();
  return figures_;
}

}  // namespace thaw::server
