#include "client/cli/session.h"

#include <iostream>

#include "absl/strings/str_cat.h"
#include "client/cli/local_files.h"
#include "client/cli/upload.h"
#include "proto/error.h"
#include "proto/json.h"
#include "proto/status_macros.h"

namespace thaw::cli {
namespace {

// A job outlives a restart of its server, and so should whoever waits for it.
constexpr absl::Duration kRestartPatience = absl::Minutes(10);
constexpr int kSecondsBetweenReports = 30;

}  // namespace

Session::Session(const ClientOptions& client, const Profile& profile, ProgressDisplay& display)
    : client_(client),
      profile_(profile),
      display_(display),
      connection_(profile, client.has_profile() ? kRestartPatience : absl::ZeroDuration(),
                  [this] { ReportLoss(); }) {}

void Session::ReportLoss() {
  const int64_t now = absl::ToUnixSeconds(absl::Now());
  if (!client_.has_profile() || now < next_report_seconds_) return;
  next_report_seconds_ = now + kSecondsBetweenReports;
  display_.Line("Lost the server; waiting for it to return");
}

absl::Status Session::Provide(api::InputList& files) {
  for (const api::InputFile& file : files.files()) {
    if (file.has_in_place()) input_paths_.insert(file.in_place().path());
  }
  return client_.has_profile() ? Upload(connection_, profile_, files, display_) : absl::OkStatus();
}

absl::StatusOr<api::JobStatus> Session::Follow(int64_t job, Until until) {
  display_.Reset();
  const auto show = [&](const api::JobStatus& now) {
    display_.Show(now);
    return until == Until::kEnd || now.reading_inputs();
  };
  for (int64_t seen = 0;;) {
    THAW_ASSIGN_OR_RETURN(api::JobStatus status, connection_.Watch(job, seen, show));
    if (!status.has_missing()) return status;
    THAW_RETURN_IF_ERROR(Supply(job, status.missing()));
  }
}

absl::Status Session::Supply(int64_t job, const api::MissingFiles& missing) {
  THAW_ASSIGN_OR_RETURN(api::InputList files,
                        FindReferencedFiles(missing, /*images_only=*/client_.has_profile()));
  THAW_RETURN_IF_ERROR(Provide(files));
  api::SupplyRequest request;
  request.set_job(job);
  request.mutable_inputs()->Swap(files.mutable_files());
  return connection_.Supply(request);
}

absl::Status Session::Deliver(const api::JobStatus& job, const OutFolder& out,
                              absl::Mutex& publishing) {
  if (!job.has_result()) {
    return absl::NotFoundError(absl::StrCat("the results of job ", job.id(), " have expired"));
  }
  api::StageStatus progress;
  progress.set_name("Fetching results");
  progress.set_unit("MB");
  for (const api::Blob& blob : job.result().files()) {
    progress.set_total(progress.total() + blob.size() / 1e6);
  }
  THAW_RETURN_IF_ERROR(out.Stage(job.result(), [&](const api::Blob& blob, const ChunkSink& sink) {
    return connection_.Download(job.id(), blob, [&](std::string_view chunk) {
      progress.set_done(progress.done() + chunk.size() / 1e6);
      display_.ShowRunning(progress);
      return sink(chunk);
    });
  }));
  const absl::MutexLock lock(&publishing);
  THAW_ASSIGN_OR_RETURN(const std::filesystem::path previous,
                        out.Publish(job.result(), input_paths_));
  if (!previous.empty()) display_.Line("Moved the earlier files to " + previous.string());
  if (job.has_error()) display_.Line("The results of the finished steps are in " + client_.out());
  return absl::OkStatus();
}

absl::Status Session::Print(const api::JobStatus& job, const std::string& name) {
  for (const std::string& warning : job.result().warnings()) display_.Line("Warning: " + warning);
  display_.Clear();
  for (const api::Blob& blob : job.result().files()) {
    if (blob.name() != name) continue;
    return connection_.Download(job.id(), blob, [](std::string_view chunk) {
      return std::cout << chunk << std::flush ? absl::OkStatus()
                                              : DiskError("write", "standard output");
    });
  }
  return absl::InternalError("the job has written no " + name);
}

absl::Status Session::Conclude(const api::JobStatus& job) {
  for (const std::string& warning : job.result().warnings()) display_.Line("Warning: " + warning);
  display_.Clear();
  if (client_.json()) {
    std::cout << ToJson(job) << '\n';
  } else if (job.state() == api::JobStatus::SUCCEEDED && !client_.detach()) {
    for (const std::string& finding : job.result().findings()) std::cout << finding << '\n';
    if (client_.has_out() && HasResults(job))
      std::cout << "Results are in " << client_.out() << '\n';
  } else if (!job.has_error()) {
    std::cout << job.id() << '\n';
  }
  std::cout << std::flush;
  return job.has_error() ? FromError(job.error()) : absl::OkStatus();
}

}  // namespace thaw::cli
