// The part of Queue that deals with workers.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/digest.h"
#include "proto/error.h"
#include "proto/log.h"
#include "proto/status_macros.h"
#include "server/queue/queue.h"

namespace thaw::server {
namespace {

// How long a dry run watches a task's progress to learn its pace.
constexpr absl::Duration kPaceTime = absl::Seconds(6);

}  // namespace

absl::StatusOr<api::Lease> Queue::Claim(const api::ClaimRequest& request,
                                        const std::function<bool()>& still_wanted) {
  constexpr absl::Duration kLongestWait = absl::Seconds(30);
  const api::Worker& worker = request.worker();
  if (worker.source_hash() != settings_.source_hash) {
    return absl::FailedPreconditionError(
        "this worker was built from other sources than the server, so their results could differ");
  }
  if (worker.id().empty()) return absl::InvalidArgumentError("a worker needs an id");
  const absl::MutexLock lock(&mutex_);
  if (!roster_.members().contains(worker.id())) {
    LogInfo(absl::StrCat("worker ", worker.name(), " joined, with the device ", worker.device()));
  }
  if (Member& member = roster_.Greet(worker, settings_.clock()); member.lease) {
    // Without a fate, a reply was lost on the way, or the worker could not reach the store.
    request.has_fate() ? Lose(member, request.fate()) : HandBack(member);
  }
  for (const absl::Time deadline =
           absl::Now() + std::min(absl::Seconds(request.wait_seconds()), kLongestWait);
       ;) {
    if (closed_) return absl::UnavailableError("the server is stopping");
    const auto found = roster_.members().find(worker.id());
    // It has left while this call waited, or has called again.
    if (found == roster_.members().end() || found->second.lease || !still_wanted())
      return api::Lease();
    found->second.last_heard = uptime_;
    api::Lease work = TryClaim(found->second, request.holds_job());
    const bool must_free = request.holds_job() != 0 && !open_jobs_.contains(request.holds_job());
    if (work.has_id() || must_free || absl::Now() >= deadline) return work;
    work_came_.WaitWithDeadline(&mutex_, std::min(deadline, absl::Now() + kTickTime));
  }
}

api::Lease Queue::TryClaim(Member& member, int64_t held_job) {
  while (!member.drained) {
    const std::optional<ReadyTask> task = scheduler_.Take(roster_.AbilityOf(member), held_job);
    if (!task) break;
    api::Lease work;
    Lease lease = {.id = RandomToken(), .task = *task};
    bool recalled = false;
    const absl::Status status = Transact([&](Change& change) {
      JobRecord job(change, task->job);
      work = job.Describe(task->id);
      lease.owner = job.header().owner();
      lease.is_trial = job.header().dry_run();
      lease.key = job.KeyOf(work);
      // Another job may have done the same task since this one became ready.
      recalled = job.Recall(work, lease.key);
      if (recalled) scheduler_.Finish(*task);
      return absl::OkStatus();
    });
    if (!status.ok() && !recalled) scheduler_.Finish(*task);
    if (!status.ok()) Fail(task->job, status).IgnoreError();
    if (!status.ok() || recalled) continue;

    work.set_id(lease.id);
    lease.fingerprint = work.fingerprint();
    lease.kind = work.task().kind();
    lease.stage = work.task().stage();
    lease.planned_units = work.task().units();
    lease.progress.set_total(lease.planned_units);
    lease.started = lease.charged = settings_.clock();
    for (const api::Blob* blob : BlobsOf(work)) lease.blobs.insert(blob->sha256());
    if (std::exchange(open_jobs_.at(task->job)->stage, lease.stage) != lease.stage) {
      Announce(task->job);
    }
    roster_.Grant(member, std::move(lease));
    return work;
  }
  return api::Lease();
}

absl::StatusOr<Member*> Queue::HearFrom(const std::string& lease) {
  THAW_ASSIGN_OR_RETURN(Member* const member, roster_.HolderOf(lease));
  member->last_heard = uptime_;
  return member;
}

absl::StatusOr<AccountHandle> Queue::OwnerOfLease(const std::string& lease) {
  const absl::MutexLock lock(&mutex_);
  THAW_ASSIGN_OR_RETURN(const Member* member, HearFrom(lease));
  return accounts_.Find(member->lease->owner);
}

absl::StatusOr<api::InputList> Queue::ListInputs(const std::string& lease) {
  THAW_ASSIGN_OR_RETURN(const AccountHandle owner, OwnerOfLease(lease));
  api::InputList inputs;
  const absl::MutexLock lock(&mutex_);
  THAW_ASSIGN_OR_RETURN(const Member* member, HearFrom(lease));
  THAW_RETURN_IF_ERROR(Transact([&](Change& change) {
    inputs = JobRecord(change, member->lease->task.job).Inputs();
    return absl::OkStatus();
  }));
  for (const api::InputFile& file : inputs.files()) {
    const std::string& path = file.in_place().path();
    if (settings_.embedded || !file.has_in_place() || IsGranted(*owner, path)) continue;
    return absl::PermissionDeniedError(path + " is no longer granted to " + owner->name());
  }
  inputs.set_store_folder(store_.FolderOf(owner->name()));
  return inputs;
}

absl::StatusOr<BlobId> Queue::BlobOfLease(const std::string& lease, const std::string& sha256) {
  const absl::MutexLock lock(&mutex_);
  THAW_ASSIGN_OR_RETURN(const Member* member, HearFrom(lease));
  const Lease& held = *member->lease;
  if (!held.blobs.contains(sha256)) {
    THAW_RETURN_IF_ERROR(database_.Transact([&] {
      return database_.Exists("SELECT 1 FROM holds WHERE job = ? AND sha256 = ? AND role = 'input'",
                              held.task.job, sha256)
                 ? absl::OkStatus()
                 : absl::PermissionDeniedError("that blob is not among the task's files");
    }));
  }
  return BlobId{held.owner, sha256};
}

absl::Status Queue::Heartbeat(const api::TaskProgress& progress) {
  const absl::MutexLock lock(&mutex_);
  THAW_ASSIGN_OR_RETURN(Member* const member, HearFrom(progress.lease()));
  Lease& lease = *member->lease;
  lease.progress = progress;
  if (!lease.is_trial) return absl::OkStatus();
  const absl::Time now = settings_.clock();
  if (lease.first_done == 0) {
    lease.first_seen = now;
    lease.first_done = progress.done();
  }
  if (now - lease.first_seen < kPaceTime || progress.done() <= lease.first_done) {
    return absl::OkStatus();
  }
  const RunningTask running = {.seconds = absl::ToDoubleSeconds(now - lease.started),
                               .seconds_per_unit = absl::ToDoubleSeconds(now - lease.first_seen) /
                                                   (progress.done() - lease.first_done),
                               .progress = progress};
  return Transact([&](Change& change) {
    JobRecord(change, lease.task.job).WeighRunningTask(lease.task.id, running);
    return absl::OkStatus();
  });
}

absl::StatusOr<api::InputList> Queue::Unpack(api::Completion& completion) {
  api::InputList found;
  if (!completion.has_stored_outcome() && !completion.has_missing()) return found;
  THAW_ASSIGN_OR_RETURN(const AccountHandle owner, OwnerOfLease(completion.lease()));
  if (completion.has_stored_outcome()) {
    THAW_ASSIGN_OR_RETURN(const std::string bytes,
                          store_.ReadAll({owner->name(), completion.stored_outcome()}));
    if (completion.mutable_outcome()->ParseFromString(bytes)) return found;
    return absl::InternalError("a task's stored outcome is damaged");
  }
  api::InputFile table;
  {
    const absl::MutexLock lock(&mutex_);
    THAW_ASSIGN_OR_RETURN(const Member* member, HearFrom(completion.lease()));
    THAW_RETURN_IF_ERROR(Transact([&](Change& change) {
      JobRecord job(change, member->lease->task.job);
      table = job.InputNamed(completion.missing().table());
      *completion.mutable_missing()->mutable_origin() = job.Request().origin();
      return absl::OkStatus();
    }));
  }
  return LocateReferences(*owner, table, *completion.mutable_missing());
}

absl::StatusOr<api::Lease> Queue::Complete(api::Completion completion) {
  api::Lease next;
  const absl::StatusOr<api::InputList> found = Unpack(completion);
  if (!found.ok()) *completion.mutable_error() = ToError(found.status());
  {
    const absl::MutexLock lock(&mutex_);
    THAW_ASSIGN_OR_RETURN(Member* const member, HearFrom(completion.lease()));
    const Lease lease = EndLease(*member);
    const ReadyTask& task = lease.task;
    absl::Status status = Transact([&](Change& change) {
      JobRecord job(change, task.job);
      const absl::Duration took = change.now - lease.started;
      job.Log(absl::StrFormat("task %d (%s) %s after %.3f s on %s", task.id, lease.kind,
                              completion.has_error() ? "failed" : "ended",
                              absl::ToDoubleSeconds(took), member->worker.name()));
      if (completion.has_error()) {
        job.Fail(FromError(completion.error()));
      } else if (job.fingerprint() != lease.fingerprint) {
        // Files have come since the task began, and its key would claim that it saw them.
        change.ready.push_back(task);
      } else if (completion.has_missing()) {
        return job.AwaitFiles(task.id, found->files(), completion.missing());
      } else if (completion.has_outcome()) {
        return job.Complete(task.id, lease.key, completion.outcome(), took);
      } else {
        return absl::InternalError("a task ended with no outcome");
      }
      return absl::OkStatus();
    });
    if (!status.ok()) {
      Fail(task.job, completion.has_error() ? FromError(completion.error()) : status).IgnoreError();
      return status;
    }
    ++member->tasks_done;
    ++figures_.tasks_done;
    if (completion.wants_next()) next = TryClaim(*member, task.job);
  }
  THAW_RETURN_IF_ERROR(database_.Flush());
  return next;
}

Lease Queue::EndLease(Member& member) {
  Lease lease = roster_.Revoke(member);
  Charge(lease);
  scheduler_.Finish(lease.task);
  return lease;
}

void Queue::Charge(Lease& lease) {
  const absl::Time now = settings_.clock();
  const double seconds = absl::ToDoubleSeconds(
      std::clamp(now - std::exchange(lease.charged, now), absl::ZeroDuration(), 2 * kTickTime));
  scheduler_.Charge(lease.task.job, seconds);
  figures_.task_seconds += seconds;
}

void Queue::HandBack(Member& member) {
  const Lease lease = EndLease(member);
  scheduler_.Add(lease.task);
  work_came_.SignalAll();
  Transact([&](Change& change) {
    JobRecord(change, lease.task.job)
        .Log(absl::StrCat("task ", lease.task.id, " was handed back by ", member.worker.name()));
    return absl::OkStatus();
  }).IgnoreError();
}

void Queue::Lose(Member& member, const std::string& fate) {
  const Lease lease = EndLease(member);
  ++figures_.tasks_lost;
  const std::string story = absl::StrCat("during '", lease.stage.empty() ? lease.kind : lease.stage,
                                         "', the worker ", member.worker.name(), " ", fate);
  const absl::Status status = Transact([&](Change& change) {
    JobRecord job(change, lease.task.job);
    const int losses = job.CountLoss(lease.task.id);
    if (losses >= (settings_.embedded ? kMaxPrivateLosses : kMaxLosses)) {
      job.Fail(absl::AbortedError(absl::StrCat(story, ". The task was tried ", losses, " times")));
    } else {
      job.Log(absl::StrCat("task ", lease.task.id, " runs again: ", story), /*notable=*/true);
      change.ready.push_back(lease.task);
    }
    return absl::OkStatus();
  });
  if (!status.ok()) Fail(lease.task.job, status).IgnoreError();
}

void Queue::Leave(const std::string& worker_id) {
  const absl::MutexLock lock(&mutex_);
  const auto found = roster_.members().find(worker_id);
  if (found == roster_.members().end()) return;
  if (found->second.lease) HandBack(found->second);
  LogInfo("worker " + found->second.worker.name() + " left");
  roster_.members().erase(found);
}

bool Queue::LoseIf(const std::function<bool(const Member&)>& is_lost, const std::string& fate) {
  bool had_task = false;
  for (auto entry = roster_.members().begin(); entry != roster_.members().end();) {
    Member& member = entry->second;
    if (!is_lost(member)) {
      ++entry;
      continue;
    }
    LogWarning(absl::StrCat("worker ", member.worker.name(), " ", fate));
    had_task |= member.lease.has_value();
    if (member.lease) Lose(member, fate);
    entry = roster_.members().erase(entry);
  }
  return had_task;
}

bool Queue::LoseWorkers(const std::string& name, const std::string& fate) {
  const absl::MutexLock lock(&mutex_);
  return LoseIf([&](const Member& member) { return GoesBy(member.worker, name); }, fate);
}

absl::Status Queue::Drain(const api::DrainRequest& request) {
  {
    const absl::MutexLock lock(&mutex_);
    const bool is_connected = std::ranges::any_of(roster_.members(), [&](const auto& entry) {
      return GoesBy(entry.second.worker, request.name());
    });
    THAW_RETURN_IF_ERROR(database_.Transact([&] {
      const bool was_drained =
          database_.Exists("DELETE FROM drained WHERE name = ? RETURNING 1", request.name());
      if (request.undo()) {
        return was_drained ? absl::OkStatus()
                           : absl::NotFoundError("'" + request.name() + "' was not drained");
      }
      database_.Run("INSERT INTO drained VALUES (?)", request.name());
      return is_connected || was_drained
                 ? absl::OkStatus()
                 : absl::NotFoundError("no worker or host is called '" + request.name() + "'");
    }));
    roster_.SetDrained(request.name(), !request.undo());
    work_came_.SignalAll();
  }
  return database_.Flush();
}

void Queue::Tick() {
  const absl::MutexLock lock(&mutex_);
  const absl::Time now = settings_.clock();
  uptime_ += std::clamp(now - last_tick_, absl::ZeroDuration(), 2 * kTickTime);
  last_tick_ = now;
  for (auto& [id, member] : roster_.members()) {
    if (member.lease) Charge(*member.lease);
  }
  const absl::Duration expiry = uptime_ - settings_.lease_time;
  LoseIf([&](const Member& member) { return member.last_heard < expiry; },
         "stopped answering: it may have been killed, or cut off");
  for (const auto& [job, error] : std::map(unrecorded_failures_)) Fail(job, error).IgnoreError();
}

}  // namespace thaw::server
