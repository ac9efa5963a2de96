#include "worker/daemon/daemon.h"

#include <omp.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include "absl/time/clock.h"
#include "proto/command_line.h"
#include "proto/error.h"
#include "proto/process.h"
#include "proto/programs.pb.h"
#include "proto/version.h"
#include "worker/daemon/heartbeat.h"
#include "worker/daemon/job_files.h"
#include "worker/daemon/start_task.h"
#include "worker/daemon/task_codec.h"

namespace thaw::daemon {
namespace {

// Runs one task after another, and keeps what it has of the latest job.
class Worker {
 public:
  Worker(const Connection& connection, const Registry& registry)
      : connection_(connection), registry_(registry), link_{connection} {}

  // Returns only if the server refuses this worker.
  absl::Status Work(const api::Worker& self) {
    while (true) {
      const absl::StatusOr<api::Lease> lease = connection_.Claim(self);
      if (lease.ok() && lease->has_id()) {
        Run(*lease);
        continue;
      }
      job_ = {};
      if (lease.ok()) continue;
      if (!absl::IsUnavailable(lease.status())) return lease.status();
      spdlog::warn("{}; waiting for it", std::string(lease.status().message()));
      connection_.WaitUntilReachable(absl::InfiniteDuration());
    }
  }

 private:
  struct Job {
    int64_t id = 0;
    std::string fingerprint;
    std::shared_ptr<const JobFiles> files;
    PreparedData prepared;
  };

  void Run(const api::Lease& lease) {
    const absl::Time started = absl::Now();
    link_.lease = lease.id();
    Heartbeat heartbeat(connection_, lease.id(), lease.task().units());
    api::Completion completion;
    completion.set_lease(lease.id());
    absl::Status status = Execute(lease, heartbeat, completion);
    if (!status.ok()) {
      *completion.mutable_error() = ToError(status);
      job_ = {};
    }
    // If this fails, the task is the server's to hand out again.
    if (const absl::Status sent = connection_.Complete(completion); !sent.ok()) status = sent;
    spdlog::info("job {}: {}, {:.3f} s: {}", lease.job(), lease.task().kind(),
                 absl::ToDoubleSeconds(absl::Now() - started), status.ToString());
  }

  absl::Status Execute(const api::Lease& lease, Heartbeat& heartbeat, api::Completion& completion) {
    const api::TaskSpec& task = lease.task();
    THAW_ASSIGN_OR_RETURN(const Registry::Entry* entry, registry_.Find(task.kind()));
    const std::unique_ptr<google::protobuf::Message> options(entry->prototype->New());
    if (!task.options().UnpackTo(options.get())) {
      return absl::InvalidArgumentError("'" + task.kind() + "' takes " + options->GetTypeName());
    }
    THAW_ASSIGN_OR_RETURN(const TaskOutcome outcome, task.start()
                                                         ? StartJob(task.kind(), *options)
                                                         : RunStage(lease, *options, heartbeat));
    if (!outcome.missing.empty()) {
      *completion.mutable_missing() = EncodeMissing(outcome);
      return absl::OkStatus();
    }
    THAW_ASSIGN_OR_RETURN(*completion.mutable_outcome(),
                          EncodeOutcome(outcome, registry_, connection_));
    completion.mutable_outcome()->set_units(heartbeat.total());
    return absl::OkStatus();
  }

  absl::StatusOr<TaskOutcome> RunStage(const api::Lease& lease,
                                       const google::protobuf::Message& options,
                                       Heartbeat& heartbeat) {
    if (job_.id != lease.job() || job_.fingerprint != lease.fingerprint()) {
      THAW_ASSIGN_OR_RETURN(const api::InputList inputs, connection_.ListInputs(lease.id()));
      job_ = {lease.job(), lease.fingerprint(), std::make_shared<JobFiles>(inputs, link_)};
    }
    TaskEnvironment environment = {
        .inputs = Inputs(job_.files),
        .arguments = DecodeBlobs(lease.task().arguments(), link_),
        .progress = [&](double done, double total) { return heartbeat.Report(done, total); },
        .prepared = &job_.prepared};
    for (const api::Outputs& child : lease.children()) {
      environment.children.push_back(DecodeBlobs(child.blobs(), link_));
    }
    auto outcome = registry_.Run(lease.task().kind(), options, std::move(environment));
    // Before the task's own error, which a changed file would explain.
    THAW_RETURN_IF_ERROR(job_.files->CheckUnchanged());
    return outcome;
  }

  const Connection& connection_;
  const Registry& registry_;
  LeaseLink link_;
  Job job_;
};

absl::Status Run(int argc, const char* const* argv, const Registry& registry) {
  WorkerOptions options;
  THAW_ASSIGN_OR_RETURN(const auto* parsed, ParseCommandLine(argc, argv, options));
  if (parsed == nullptr) return absl::OkStatus();
  THAW_ASSIGN_OR_RETURN(const Profile profile, ReadProfile(options.profile()));
  spdlog::set_default_logger(spdlog::stderr_color_mt("thaw-worker"));
  spdlog::set_level(options.quiet() ? spdlog::level::err : spdlog::level::info);
  if (options.has_threads()) omp_set_num_threads(options.threads());
  spdlog::info("working for {} on {} threads", profile.address, omp_get_max_threads());

  api::Worker self;
  self.set_name(WorkerName(getpid()));
  self.set_source_hash(SourceHash());
  self.set_intake_only(options.intake_only());
  const Connection connection(profile);
  return Worker(connection, registry).Work(self);
}

}  // namespace

int WorkerMain(int argc, const char* const* argv, const Registry& registry) {
  return ExitStatus("thaw-worker", Run(argc, argv, registry));
}

}  // namespace thaw::daemon
