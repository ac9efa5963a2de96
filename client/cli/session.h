#pragma once

// What a command does with a job once there is a server: send its files, follow it and take its
// results.

#include <atomic>
#include <set>
#include <string>

#include "absl/synchronization/mutex.h"
#include "client/cli/out_folder.h"
#include "client/cli/progress.h"
#include "proto/connection.h"
#include "proto/programs.pb.h"

namespace thaw::cli {

// Whether there is anything to deliver. A pipeline that has failed has its finished steps' files.
inline bool HasResults(const api::JobStatus& job) {
  return !job.dry_run() && (!job.has_error() || !job.result().files().empty());
}

class Session {
 public:
  // With --profile, the server is a shared one: it is sent the files, and is waited for if it goes.
  Session(const ClientOptions& client, const Profile& profile, ProgressDisplay& display);

  const Connection& connection() const { return connection_; }

  // Makes files that were found here ready for the server.
  absl::Status Provide(api::InputList& files);

  enum class Until { kEnd, kInputsAreIn };
  // Shows the progress, and supplies the files that the job asks for.
  absl::StatusOr<api::JobStatus> Follow(int64_t job, Until until);

  // Of a job that HasResults. `publishing` is held while they are moved into place.
  absl::Status Deliver(const api::JobStatus& job, const OutFolder& out, absl::Mutex& publishing);
  // Sends one of them to standard output.
  absl::Status Print(const api::JobStatus& job, const std::string& name);
  // Prints its warnings and findings, or with --json its status. Returns its error.
  absl::Status Conclude(const api::JobStatus& job);

 private:
  absl::Status Supply(int64_t job, const api::MissingFiles& missing);
  void ReportLoss();

  const ClientOptions& client_;
  const Profile profile_;
  ProgressDisplay& display_;
  const Connection connection_;
  std::set<std::string> input_paths_;
  std::atomic<int64_t> next_report_seconds_ = 0;
};

}  // namespace thaw::cli
