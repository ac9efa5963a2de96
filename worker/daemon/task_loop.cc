#include "worker/daemon/task_loop.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "proto/digest.h"
#include "proto/error.h"
#include "proto/log.h"
#include "worker/daemon/heartbeat.h"
#include "worker/daemon/job_files.h"
#include "worker/daemon/peak_memory.h"
#include "worker/daemon/start_task.h"
#include "worker/daemon/task_codec.h"

namespace thaw::daemon {
namespace {

// After this long without a task, a worker frees what it has prepared.
constexpr absl::Duration kHoldTime = absl::Seconds(30);

// Keeps what it has of the latest job.
class TaskLoop {
 public:
  explicit TaskLoop(const Shift& shift) : shift_(shift), link_(shift.connection, shift.cache) {}

  absl::Status Work() {
    api::ClaimRequest request;
    *request.mutable_worker() = shift_.self;
    if (!shift_.fate.empty()) request.set_fate(shift_.fate);
    absl::Status last_failure;
    for (absl::Time leave_at = absl::Now() + shift_.idle_limit; absl::Now() < leave_at;) {
      const absl::Duration wait = std::min(kHoldTime, leave_at - absl::Now());
      request.set_holds_job(job_.id);
      request.set_wait_seconds(absl::ToDoubleSeconds(wait));
      const absl::StatusOr<api::Lease> lease = shift_.connection.Claim(request);
      request.clear_fate();
      if (!lease.ok() && !absl::IsUnavailable(lease.status())) return lease.status();
      if (std::exchange(last_failure, lease.status()) != lease.status() && !lease.ok()) {
        LogWarning(absl::StrCat(lease.status().message(), "; waiting for it"));
      }
      if (!lease.ok()) {
        absl::SleepFor(absl::Milliseconds(20));  // A server that is stopping is still connected.
        if (!shift_.connection.WaitUntilReachable(wait)) job_ = {};
      } else if (lease->has_id()) {
        for (api::Lease next = *lease; next.has_id();) next = Run(next);
        leave_at = absl::Now() + shift_.idle_limit;
      } else {
        job_ = {};
      }
    }
    return absl::OkStatus();
  }

 private:
  struct Job {
    int64_t id = 0;
    std::string fingerprint;
    std::shared_ptr<const JobFiles> files;
    PreparedData prepared;
  };

  // Returns the next lease, if one came with the reply.
  api::Lease Run(const api::Lease& lease) {
    const absl::Time started = absl::Now();
    link_.Begin(lease.id());
    heartbeat_.Begin(lease.id(), lease.task().units());
    api::Completion completion;
    completion.set_lease(lease.id());
    const absl::Status status = Execute(lease, completion);
    const bool is_void = !heartbeat_.End() || link_.is_broken();
    if (!status.ok()) *completion.mutable_error() = ToError(status);
    completion.set_wants_next(status.ok());
    // Without a completion, the next claim hands the task back.
    absl::StatusOr<api::Lease> next = absl::AbortedError("it was cancelled, or cut off");
    if (!is_void) next = shift_.connection.Complete(completion);
    if (absl::IsResourceExhausted(next.status())) ReportAsTooLarge(lease);
    const absl::Status& fault = next.ok() ? status : next.status();
    LogInfo(absl::StrFormat("job %d: task %d (%s), %.3f s: %s", lease.job(), lease.task_id(),
                            lease.task().kind(), absl::ToDoubleSeconds(absl::Now() - started),
                            fault.ok() ? "done" : fault.message()));
    if (!status.ok() || link_.is_broken()) job_ = {};
    // After a fault in a kernel, CUDA would fail the next job's tasks too.
    const bool was_on_gpu = shift_.self.gpu() && lease.task().gpu();
    if (was_on_gpu && !status.ok() && !is_void && !absl::IsInvalidArgument(status)) {
      shift_.start_afresh();
    }
    return std::move(next).value_or(api::Lease());
  }

  // gRPC refuses a message past the server's limit unread, so the task would be run for ever. If it
  // was the server's disk that was exhausted, the lease has ended and this does nothing.
  void ReportAsTooLarge(const api::Lease& lease) const {
    api::Completion completion;
    completion.set_lease(lease.id());
    *completion.mutable_error() = ToError(absl::ResourceExhaustedError(
        "a task's message to the server is too large, as when a table names too many files"));
    shift_.connection.Complete(completion).IgnoreError();
  }

  absl::Status Execute(const api::Lease& lease, api::Completion& completion) {
    const api::TaskSpec& task = lease.task();
    THAW_ASSIGN_OR_RETURN(const Registry::Entry* entry, shift_.registry.Find(task.kind()));
    const std::unique_ptr<google::protobuf::Message> options(entry->prototype->New());
    if (!task.options().UnpackTo(options.get())) {
      return absl::InvalidArgumentError("'" + task.kind() + "' takes " + options->GetTypeName());
    }
    THAW_ASSIGN_OR_RETURN(const TaskOutcome outcome,
                          task.start() ? StartJob(task, *options) : RunStage(lease, *options));
    if (!outcome.missing.empty()) {
      *completion.mutable_missing() = EncodeMissing(outcome);
      return absl::OkStatus();
    }
    api::Outcome& encoded = *completion.mutable_outcome();
    THAW_ASSIGN_OR_RETURN(encoded, EncodeOutcome(outcome, shift_.registry, link_));
    encoded.set_units(heartbeat_.total());
    if (!task.start()) encoded.set_peak_bytes(PeakBytes());
    if (task.gpu()) encoded.set_device(shift_.device.name());
    if (encoded.ByteSizeLong() < kMaxMessageBytes / 2) return absl::OkStatus();
    std::string bytes;
    if (!encoded.SerializeToString(&bytes)) {
      return absl::ResourceExhaustedError("a task's outcome is larger than 2 GiB");
    }
    completion.set_stored_outcome(Sha256Of(bytes));
    return link_.Upload(completion.stored_outcome(), bytes);
  }

  absl::StatusOr<TaskOutcome> RunStage(const api::Lease& lease,
                                       const google::protobuf::Message& options) {
    if (job_.id != lease.job() || job_.fingerprint != lease.fingerprint()) {
      THAW_ASSIGN_OR_RETURN(const api::InputList inputs, link_.ListInputs());
      job_ = {lease.job(), lease.fingerprint(), std::make_shared<JobFiles>(inputs, link_)};
      ResetPeakBytes();
    }
    TaskEnvironment environment = {
        .inputs = Inputs(job_.files),
        .arguments = DecodeBlobs(lease.task().arguments(), link_),
        .progress = [&](double done, double total) { return heartbeat_.Report(done, total); },
        .prepared = &job_.prepared,
        .device = lease.task().gpu() ? &shift_.device : &CpuDevice()};
    for (const api::Outputs& child : lease.children()) {
      environment.children.push_back(DecodeBlobs(child.blobs(), link_));
    }
    auto outcome = shift_.registry.Run(lease.task().kind(), options, std::move(environment));
    // Before the task's own error, which a changed file would explain.
    THAW_RETURN_IF_ERROR(job_.files->CheckUnchanged());
    return outcome;
  }

  const Shift& shift_;
  LeaseLink link_;
  Job job_;
  Heartbeat heartbeat_{
      shift_.connection, [this] {
        LogWarning("a task runs on although its lease has ended, so its process is replaced");
        shift_.start_afresh();
      }};
};

}  // namespace

absl::Status RunTasks(const Shift& shift) { return TaskLoop(shift).Work(); }

}  // namespace thaw::daemon
