// The part of Queue by which users change their jobs.

#include "absl/strings/str_cat.h"
#include "proto/patterns.h"
#include "proto/status_macros.h"
#include "proto/wording.h"
#include "server/queue/queue.h"

namespace thaw::server {
namespace {

constexpr int kMaxTextBytes = 200;
constexpr int kMaxPriority = 100;

absl::Status CheckText(const char* what, const std::string& text) {
  if (text.size() <= kMaxTextBytes && Printable(text) == text) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("a job's ", what, " is one line of at most ", kMaxTextBytes, " bytes"));
}

absl::Status CheckPriority(int priority) {
  if (priority >= -kMaxPriority && priority <= kMaxPriority) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("a priority is from -", kMaxPriority, " to ", kMaxPriority));
}

absl::Status CheckRoom(Database& database, const api::Account& owner) {
  const int64_t unfinished = database
                                 .Row(
                                     "SELECT count(*) FROM jobs INDEXED BY unfinished_jobs "
                                     "WHERE owner = ? AND ended IS NULL",
                                     owner.name())
                                 .Int(0);
  if (unfinished < owner.max_jobs()) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(owner.name(), " may have ", owner.max_jobs(),
                                                   " unfinished jobs; wait, or cancel one"));
}

}  // namespace

absl::StatusOr<JobRecord> Queue::Find(Change& change, Caller caller, int64_t job) {
  Rows row = database_.Query("SELECT owner FROM jobs WHERE id = ?", job);
  if (row.Next() && MaySee(caller, row.Text(0))) return JobRecord(change, job);
  return absl::NotFoundError(absl::StrCat("there is no job ", job));
}

absl::StatusOr<api::InputList> Queue::Locate(const std::string& owner,
                                             const InputFiles& files) const {
  if (settings_.embedded) {
    api::InputList trusted;
    *trusted.mutable_files() = files;
    return trusted;
  }
  THAW_ASSIGN_OR_RETURN(const AccountHandle account, accounts_.Find(owner));
  return LocateInputs(*account, files);
}

absl::StatusOr<api::InputList> Queue::LocateAgain(const std::string& owner,
                                                  const api::JobRequest& request,
                                                  const api::InputList& earlier) const {
  THAW_ASSIGN_OR_RETURN(api::InputList inputs, Locate(owner, request.inputs()));
  // What tables name is kept if it is still there, and otherwise asked for anew. A step that runs
  // again may write other files.
  for (const api::InputFile& file : earlier.files()) {
    if (file.reference().empty() || file.absent() || file.name().starts_with(kStepPrefix)) continue;
    InputFiles one;
    *one.Add() = file;
    const absl::StatusOr<api::InputList> again = Locate(owner, one);
    if (again.ok() && (file.has_in_place() || store_.Has({owner, file.sha256()}))) {
      inputs.MergeFrom(*again);
    }
  }
  return inputs;
}

absl::StatusOr<int64_t> Queue::Submit(Caller caller, const api::JobRequest& request) {
  THAW_RETURN_IF_ERROR(CheckText("command", request.command()));
  THAW_RETURN_IF_ERROR(CheckText("label", request.label()));
  THAW_RETURN_IF_ERROR(CheckText("request id", request.request_id()));
  THAW_RETURN_IF_ERROR(CheckPriority(request.priority()));
  THAW_RETURN_IF_ERROR(CheckSteps(request));
  const absl::StatusOr<api::InputList> inputs = Locate(caller.name(), request.inputs());
  int64_t id = 0;
  THAW_RETURN_IF_ERROR(Commit([&](Change& change) {
    for (const int64_t known :
         database_.Ids("SELECT id FROM jobs WHERE owner = ? AND request_id = ?", caller.name(),
                       request.request_id())) {
      id = known;
      if (JobRecord(change, id).Request().SerializeAsString() == request.SerializeAsString()) {
        return absl::OkStatus();
      }
      return absl::AlreadyExistsError(
          absl::StrCat("job ", id, " has this request id, but differs"));
    }
    THAW_RETURN_IF_ERROR(inputs.status());
    THAW_RETURN_IF_ERROR(CheckRoom(database_, caller));
    JobRecord job = JobRecord::Create(change, caller.name(), request);
    id = job.header().id();
    return job.Start(inputs->files());
  }));
  return id;
}

absl::Status Queue::Supply(Caller caller, const api::SupplyRequest& request) {
  THAW_ASSIGN_OR_RETURN(const std::string owner, OwnerOf(caller, request.job()));
  if (owner != caller.name()) {
    return absl::PermissionDeniedError("only " + owner + " can supply that job's files");
  }
  for (const api::InputFile& file : request.inputs()) {
    if (!file.reference().empty() && !file.has_on_server()) continue;
    return absl::InvalidArgumentError("a supplied file is a reference, uploaded or in place");
  }
  THAW_ASSIGN_OR_RETURN(const api::InputList inputs, Locate(owner, request.inputs()));
  return Commit([&](Change& change) {
    THAW_ASSIGN_OR_RETURN(JobRecord job, Find(change, caller, request.job()));
    if (job.Status().state() != api::JobStatus::NEEDS_FILES) return absl::OkStatus();
    job.Log(absl::StrCat(inputs.files_size(), " files supplied"));
    return job.Supply(inputs.files());
  });
}

absl::Status Queue::Prioritize(Caller caller, int64_t job, int priority) {
  THAW_RETURN_IF_ERROR(CheckPriority(priority));
  return Commit([&](Change& change) {
    THAW_ASSIGN_OR_RETURN(JobRecord record, Find(change, caller, job));
    if (!open_jobs_.contains(job)) {
      return absl::FailedPreconditionError(absl::StrCat("job ", job, " has ended"));
    }
    record.Log(absl::StrCat("priority set to ", priority, " by ", caller.name()));
    record.SetPriority(priority);
    return absl::OkStatus();
  });
}

absl::Status Queue::Cancel(Caller caller, int64_t job) {
  THAW_RETURN_IF_ERROR(OwnerOf(caller, job).status());
  {
    const absl::MutexLock lock(&mutex_);
    if (!open_jobs_.contains(job)) return absl::OkStatus();
    THAW_RETURN_IF_ERROR(
        Fail(job, absl::CancelledError("the job was cancelled by " + caller.name())));
  }
  return database_.Flush();
}

absl::Status Queue::Retry(Caller caller, int64_t job) {
  THAW_ASSIGN_OR_RETURN(const std::string owner, OwnerOf(caller, job));
  THAW_ASSIGN_OR_RETURN(const AccountHandle account, accounts_.Find(owner));
  api::JobRequest request;
  api::InputList earlier;
  THAW_RETURN_IF_ERROR(Commit([&](Change& change) {
    THAW_ASSIGN_OR_RETURN(JobRecord record, Find(change, caller, job));
    request = record.Request();
    earlier = record.Inputs();
    return absl::OkStatus();
  }));
  THAW_ASSIGN_OR_RETURN(const api::InputList inputs, LocateAgain(owner, request, earlier));
  return Commit([&](Change& change) {
    THAW_ASSIGN_OR_RETURN(JobRecord record, Find(change, caller, job));
    if (!record.header().has_error()) {
      return absl::FailedPreconditionError(
          absl::StrCat("job ", job, " has neither failed nor been cancelled"));
    }
    THAW_RETURN_IF_ERROR(CheckRoom(database_, *account));
    record.Log("retried by " + caller.name());
    return record.Start(inputs.files());
  });
}

void Queue::UpdateLimits(const api::Account& account) {
  const absl::MutexLock lock(&mutex_);
  scheduler_.SetLimits(account.name(), account.share(), account.max_workers());
}

}  // namespace thaw::server
