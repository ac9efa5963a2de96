#pragma once

// Takes one job from the command line to its results.

#include <memory>
#include <optional>
#include <string>

#include "absl/synchronization/mutex.h"
#include "client/cli/embedded_server.h"
#include "client/cli/pipeline.h"
#include "client/cli/session.h"

namespace thaw::cli {

class JobRunner {
 public:
  JobRunner(const ClientOptions& client, const CommandInfo& command, std::vector<Step> steps);

  // Leaves no private server running, and on failure no result.
  absl::Status Run();

  // For another thread, which must then end the process: stops the private server, or cancels the
  // job unless `leave_running`, and halts Run for good. Results that are just being moved into
  // place arrive first. Returns how to go on.
  std::string Interrupt(bool leave_running) ABSL_NO_THREAD_SAFETY_ANALYSIS;

 private:
  bool is_remote() const { return client_.has_profile(); }

  absl::Status CheckFlags() const;
  // Its inputs are yet to be provided.
  absl::StatusOr<api::JobRequest> MakeRequest() const;
  absl::Status RunJob(api::JobRequest request);
  absl::StatusOr<Profile> StartServer(api::InputList& inputs);
  void SetUnfinishedJob(std::optional<int64_t> job);
  // Returns the error to give if the private server had gone already.
  absl::Status Stop() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const ClientOptions& client_;
  const CommandInfo& command_;
  const std::vector<Step> steps_;
  ProgressDisplay display_;
  std::optional<OutFolder> out_;
  std::optional<Session> session_;  // Set before the job is.

  absl::Mutex mutex_;
  std::unique_ptr<EmbeddedServer> server_ ABSL_GUARDED_BY(mutex_);
  std::optional<int64_t> unfinished_job_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace thaw::cli
