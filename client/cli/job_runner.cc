#include "client/cli/job_runner.h"

#include <iostream>

#include "client/cli/local_files.h"
#include "client/cli/upload.h"
#include "proto/error.h"
#include "proto/flags.h"
#include "proto/status_macros.h"

namespace thaw::cli {
namespace {

// A job outlives a restart of its server.
constexpr absl::Duration kRestartPatience = absl::Seconds(30);

}  // namespace

JobRunner::JobRunner(ClientOptions client, const google::protobuf::Message& options)
    : client_(std::move(client)), options_(options), display_(std::cerr, TerminalColumns) {}

absl::Status JobRunner::Run() {
  if (is_remote() && client_.has_threads()) {
    return absl::InvalidArgumentError(
        "--threads is for a job that runs here; with --profile, give it to thaw-worker");
  }
  THAW_ASSIGN_OR_RETURN(api::InputList inputs, FindNamedFiles(options_));
  for (const api::InputFile& file : inputs.files()) input_paths_.insert(file.in_place().path());
  if (is_remote()) {
    THAW_ASSIGN_OR_RETURN(const Profile profile, ReadProfile(client_.profile()));
    connection_.emplace(profile);
  }
  THAW_ASSIGN_OR_RETURN(const OutFolder out, OutFolder::Open(client_.out()));

  absl::Status status = RunIn(out, std::move(inputs));
  const absl::MutexLock lock(&mutex_);
  display_.Clear();
  const std::optional<std::string> server_fate = Stop();
  if (!server_fate || !absl::IsUnavailable(status)) return status;
  return absl::InternalError("the private server " + *server_fate +
                             ". Repeat the command to resume");
}

absl::Status JobRunner::RunIn(const OutFolder& out, api::InputList inputs) {
  THAW_RETURN_IF_ERROR(is_remote() ? Upload(*connection_, inputs, display_)
                                   : StartServer(out, inputs));
  api::JobRequest request;
  request.set_command(CommandOf(options_).name());
  request.mutable_options()->PackFrom(options_);
  request.mutable_inputs()->Swap(inputs.mutable_files());
  THAW_ASSIGN_OR_RETURN(const int64_t job, connection_->Submit(request));
  SetUnfinishedJob(job);

  THAW_ASSIGN_OR_RETURN(const api::JobStatus ending, Follow(job));
  SetUnfinishedJob(std::nullopt);
  if (ending.state() != api::JobStatus::SUCCEEDED) return FromError(ending.error());
  return Deliver(job, ending.result(), out);
}

absl::Status JobRunner::StartServer(const OutFolder& out, api::InputList& inputs) {
  const absl::MutexLock lock(&mutex_);
  std::optional<int> threads;
  if (client_.has_threads()) threads = client_.threads();
  THAW_ASSIGN_OR_RETURN(server_, EmbeddedServer::Start(out.state(), threads));
  THAW_RETURN_IF_ERROR(HashSmallFiles(inputs, threads));  // While it starts.
  THAW_ASSIGN_OR_RETURN(const Profile profile, server_->AwaitProfile());
  connection_.emplace(profile);
  return absl::OkStatus();
}

void JobRunner::SetUnfinishedJob(std::optional<int64_t> job) {
  const absl::MutexLock lock(&mutex_);
  unfinished_job_ = job;
}

absl::StatusOr<api::JobStatus> JobRunner::Follow(int64_t job) {
  while (true) {
    absl::StatusOr<api::JobStatus> status =
        connection_->Watch(job, [&](const api::JobStatus& now) { display_.Show(now); });
    if (is_remote() && absl::IsUnavailable(status.status())) {
      display_.Line("Lost the server; waiting for it to return");
      if (connection_->WaitUntilReachable(kRestartPatience)) continue;
    }
    if (!status.ok() || status->state() != api::JobStatus::NEEDS_FILES) return status;
    THAW_RETURN_IF_ERROR(Supply(job, status->missing()));
  }
}

absl::Status JobRunner::Supply(int64_t job, const api::MissingFiles& missing) {
  THAW_ASSIGN_OR_RETURN(api::InputList files,
                        FindReferencedFiles(missing, /*images_only=*/is_remote()));
  for (const api::InputFile& file : files.files()) input_paths_.insert(file.in_place().path());
  if (is_remote()) THAW_RETURN_IF_ERROR(Upload(*connection_, files, display_));
  api::SupplyRequest request;
  request.set_job(job);
  request.mutable_inputs()->Swap(files.mutable_files());
  return connection_->Supply(request);
}

absl::Status JobRunner::Deliver(int64_t job, const api::JobResult& result, const OutFolder& out) {
  api::ReadRequest grant;
  grant.set_job(job);
  THAW_RETURN_IF_ERROR(out.Stage(result, [&](const api::Blob& blob, const ChunkSink& sink) {
    return connection_->Download(grant, blob, sink);
  }));
  const absl::MutexLock lock(&mutex_);
  THAW_ASSIGN_OR_RETURN(const std::filesystem::path previous, out.Publish(result, input_paths_));
  for (const std::string& warning : result.warnings()) display_.Line("Warning: " + warning);
  if (!previous.empty()) display_.Line("Moved the earlier files to " + previous.string());
  display_.Clear();
  for (const std::string& finding : result.findings()) std::cout << finding << '\n';
  std::cout << "Results are in " << client_.out() << '\n' << std::flush;
  return absl::OkStatus();
}

std::optional<std::string> JobRunner::Stop() {
  if (server_ != nullptr) return server_->Stop();
  // If the server is out of reach, the job runs on, and a repeated command reuses its work.
  if (unfinished_job_) connection_->Cancel(*unfinished_job_).IgnoreError();
  unfinished_job_.reset();
  return std::nullopt;
}

void JobRunner::Interrupt() {
  mutex_.Lock();
  Stop();
}

}  // namespace thaw::cli
