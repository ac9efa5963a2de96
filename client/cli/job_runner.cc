#include "client/cli/job_runner.h"

#include <iostream>
#include <map>

#include "absl/strings/str_cat.h"
#include "client/cli/local_files.h"
#include "client/cli/upload.h"
#include "proto/error.h"
#include "proto/flags.h"
#include "proto/patterns.h"
#include "proto/status_macros.h"

namespace thaw::cli {
namespace {

std::string HowToFollow(int64_t job) {
  return absl::StrCat("Job ", job, " stays on the server; follow it with 'thaw watch ", job, "'");
}

absl::Status AddStep(const Step& step, bool remote, api::JobRequest& request) {
  THAW_ASSIGN_OR_RETURN(const api::Origin origin, FindOrigin(*step.options, remote));
  if (origin.has_search_root() && request.origin().has_search_root() &&
      origin.search_root() != request.origin().search_root()) {
    return absl::InvalidArgumentError("all steps must have the same root");
  }
  request.mutable_origin()->MergeFrom(origin);
  const auto options = CopyOf(*step.options);
  if (!step.name.empty()) THAW_RETURN_IF_ERROR(NameFilesInFolders(*options));
  THAW_ASSIGN_OR_RETURN(api::InputList inputs,
                        FindNamedFiles(*options, remote, /*is_step=*/!step.name.empty()));
  if (step.name.empty()) {
    request.mutable_options()->PackFrom(*options);
    request.mutable_inputs()->Swap(inputs.mutable_files());
    return absl::OkStatus();
  }
  api::Step& added = *request.add_steps();
  added.set_name(step.name);
  added.set_command(CommandOf(*options).name());
  added.mutable_options()->PackFrom(*options);
  std::map<std::pair<std::string, std::string>, std::string> known;
  for (const api::InputFile& file : request.inputs()) {
    known[{file.name(), file.reference()}] = file.on_server().inside();
  }
  for (const api::InputFile& file : inputs.files()) {
    if (file.name().starts_with(kStepPrefix)) {
      *added.add_earlier_results() = file;
      continue;
    }
    if (file.reference().empty()) added.add_files(file.name());
    const auto earlier = known.find({file.name(), file.reference()});
    if (earlier == known.end()) {
      *request.add_inputs() = file;
    } else if (earlier->second != file.on_server().inside() &&
               !std::filesystem::path(file.name()).has_extension()) {
      return absl::InvalidArgumentError(
          file.name() + ": an earlier step takes another file from this folder; name the file");
    }
  }
  return absl::OkStatus();
}

}  // namespace

JobRunner::JobRunner(const ClientOptions& client, const CommandInfo& command,
                     std::vector<Step> steps)
    : client_(client),
      command_(command),
      steps_(std::move(steps)),
      display_(std::cerr, TerminalColumns) {}

absl::Status JobRunner::CheckFlags() const {
  const auto refuse = absl::InvalidArgumentError;
  if (is_remote() && (client_.has_threads() || client_.has_device())) {
    return refuse(
        "--threads and --device are for a job that runs here; with --profile, give them to "
        "thaw-worker");
  }
  if (!is_remote() && (client_.detach() || client_.has_label() || client_.has_priority())) {
    return refuse("--detach, --label and --priority need a server: give --profile");
  }
  if (client_.detach() && client_.dry_run()) return refuse("a --dry-run cannot --detach");
  if (client_.detach() && client_.has_out()) {
    return refuse("with --detach, give --out later, to 'thaw watch' or 'thaw fetch'");
  }
  if (!client_.detach() && !client_.dry_run() && !client_.has_out() && !command_.has_prints()) {
    return refuse("--out is required");
  }
  return absl::OkStatus();
}

absl::StatusOr<api::JobRequest> JobRunner::MakeRequest() const {
  api::JobRequest request;
  request.set_command(command_.name());
  request.set_label(client_.label());
  request.set_priority(client_.priority());
  request.set_dry_run(client_.dry_run());
  for (const Step& step : steps_) {
    absl::Status status = AddStep(step, is_remote(), request);
    if (status.ok()) continue;
    if (step.name.empty()) return status;
    return absl::InvalidArgumentError(absl::StrCat("step ", step.name, ": ", status.message()));
  }
  return request;
}

absl::Status JobRunner::Run() {
  THAW_RETURN_IF_ERROR(CheckFlags());
  THAW_ASSIGN_OR_RETURN(api::JobRequest request, MakeRequest());
  if (is_remote()) {
    THAW_ASSIGN_OR_RETURN(const Profile profile, ReadProfile(client_.profile()));
    session_.emplace(client_, profile, display_);
  }
  if (client_.has_out() && !client_.dry_run()) {
    THAW_ASSIGN_OR_RETURN(out_, OutFolder::Open(client_.out()));
  }

  absl::Status status = RunJob(std::move(request));
  const absl::MutexLock lock(&mutex_);
  display_.Clear();
  if (is_remote() && unfinished_job_ && absl::IsUnavailable(status)) {
    return absl::UnavailableError(
        absl::StrCat(status.message(), ". ", HowToFollow(*unfinished_job_)));
  }
  const absl::Status server_fate = Stop();
  return server_fate.ok() || !absl::IsUnavailable(status) ? status : server_fate;
}

absl::Status JobRunner::RunJob(api::JobRequest request) {
  api::InputList inputs;
  inputs.mutable_files()->Swap(request.mutable_inputs());
  if (!is_remote()) {
    THAW_ASSIGN_OR_RETURN(const Profile profile, StartServer(inputs));
    session_.emplace(client_, profile, display_);
  }
  THAW_RETURN_IF_ERROR(session_->Provide(inputs));
  request.mutable_inputs()->Swap(inputs.mutable_files());
  THAW_ASSIGN_OR_RETURN(const int64_t id, session_->connection().Submit(std::move(request)));
  SetUnfinishedJob(id);
  if (is_remote() && !command_.has_prints()) display_.Line(absl::StrCat("Submitted as job ", id));
  if (command_.has_prints()) display_.HideStages();

  using Until = Session::Until;
  THAW_ASSIGN_OR_RETURN(const api::JobStatus job,
                        session_->Follow(id, client_.detach() ? Until::kInputsAreIn : Until::kEnd));
  SetUnfinishedJob(std::nullopt);
  if (command_.has_prints()) {
    return job.has_error() ? FromError(job.error()) : session_->Print(job, command_.prints());
  }
  if (out_ && HasResults(job)) THAW_RETURN_IF_ERROR(session_->Deliver(job, *out_, mutex_));
  return session_->Conclude(job);
}

absl::StatusOr<Profile> JobRunner::StartServer(api::InputList& inputs) {
  const absl::MutexLock lock(&mutex_);
  ClientOptions settings = client_;
  // A command that only prints is over before a GPU would be ready.
  if (!settings.has_device() && command_.has_prints()) settings.set_device("cpu");
  THAW_ASSIGN_OR_RETURN(server_, EmbeddedServer::Start(out_ ? out_->state() : "", settings));
  THAW_RETURN_IF_ERROR(HashSmallFiles(inputs, display_));  // While it starts.
  return server_->AwaitProfile();
}

void JobRunner::SetUnfinishedJob(std::optional<int64_t> job) {
  const absl::MutexLock lock(&mutex_);
  unfinished_job_ = job;
}

absl::Status JobRunner::Stop() {
  absl::Status fate;
  if (server_ != nullptr) {
    fate = server_->Stop();
  } else if (unfinished_job_) {
    // If the server is out of reach, the job runs on, and a repeated command reuses its work.
    session_->connection().Cancel(*unfinished_job_).IgnoreError();
  }
  unfinished_job_.reset();
  return fate;
}

std::string JobRunner::Interrupt(bool leave_running) {
  mutex_.Lock();
  if (leave_running && is_remote() && unfinished_job_) return HowToFollow(*unfinished_job_);
  Stop().IgnoreError();
  return "Repeat the command to resume";
}

}  // namespace thaw::cli
