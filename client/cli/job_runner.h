#pragma once

// Takes one job from the command line to its results.

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "absl/synchronization/mutex.h"
#include "client/cli/embedded_server.h"
#include "client/cli/out_folder.h"
#include "client/cli/progress.h"
#include "proto/connection.h"
#include "proto/programs.pb.h"

namespace thaw::cli {

class JobRunner {
 public:
  JobRunner(ClientOptions client, const google::protobuf::Message& options);

  // Leaves no private server running, and on failure no result.
  absl::Status Run();

  // For another thread, which must then end the process: stops the job and its private server, and
  // halts Run for good. Results that are just being moved into place arrive first.
  void Interrupt() ABSL_NO_THREAD_SAFETY_ANALYSIS;

 private:
  bool is_remote() const { return client_.has_profile(); }

  absl::Status RunIn(const OutFolder& out, api::InputList inputs);
  absl::Status StartServer(const OutFolder& out, api::InputList& inputs);
  void SetUnfinishedJob(std::optional<int64_t> job);
  // Until the job has ended.
  absl::StatusOr<api::JobStatus> Follow(int64_t job);
  absl::Status Supply(int64_t job, const api::MissingFiles& missing);
  absl::Status Deliver(int64_t job, const api::JobResult& result, const OutFolder& out);
  // Returns how the private server ended, if there is one.
  std::optional<std::string> Stop() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const ClientOptions client_;
  const google::protobuf::Message& options_;
  ProgressDisplay display_;
  std::optional<Connection> connection_;  // Set before the job is.
  std::set<std::string> input_paths_;

  absl::Mutex mutex_;
  std::unique_ptr<EmbeddedServer> server_ ABSL_GUARDED_BY(mutex_);
  std::optional<int64_t> unfinished_job_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace thaw::cli
