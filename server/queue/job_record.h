#pragma once

// One job's rows in the database: its inputs, its tree of tasks, and how it ends.
//
// A task that forks is replaced by its continuation, which waits for the children and inherits the
// task's own waiter. The job ends when a task that nobody waits for ends without a fork. A task
// whose key is in the memory ends as soon as it is ready, with the remembered outcome.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "proto/service.pb.h"
#include "server/queue/database.h"
#include "server/store/blob_store.h"

namespace thaw::server {

using InputFiles = google::protobuf::RepeatedPtrField<api::InputFile>;

// The blobs that a message holds, small ones included.
std::vector<const api::Blob*> BlobsOf(const api::Outcome& outcome);
std::vector<const api::Blob*> BlobsOf(const api::Lease& lease);

// A short-lived view, for use within one transaction. It throws what the database throws.
class JobRecord {
 public:
  struct Storage {
    Database& database;
    const BlobStore& store;
    absl::Time now;
  };

  JobRecord(const Storage& storage, int64_t id);

  // Returns the id.
  static int64_t Create(const Storage& storage, const std::string& owner,
                        const std::string& source_hash, const api::JobRequest& request);

  const std::string& fingerprint() const { return fingerprint_; }
  api::InputList Inputs();
  // Knows nothing of the tasks that are running.
  api::JobStatus Status();

  // Adds the files that are new, and readies the tasks that needed some.
  void Supply(const InputFiles& files);

  // What a worker needs to run a ready task, less the lease's id.
  api::Lease Describe(int64_t task);

  // Ends a ready task from memory, if it is there.
  bool Recall(int64_t task);
  void Complete(int64_t task, const api::Outcome& outcome, absl::Duration took);
  void AwaitFiles(int64_t task, const api::MissingFiles& missing);
  // Returns how many workers have now been lost with this task.
  int CountLoss(int64_t task);

  // kCancelled counts as cancelled. Does nothing if the job has ended.
  void Fail(const absl::Status& error);

 private:
  void AddInputs(const InputFiles& files);
  std::string KeyOf(const api::Lease& work);
  int64_t AddTask(const api::TaskSpec& spec, const std::string& position, int64_t waiter,
                  int children);
  bool RecallOne(int64_t task);
  // `took` is absent for a remembered outcome.
  void Apply(int64_t task, const api::TaskSpec& spec, const std::string& key,
             const api::Outcome& outcome, std::optional<absl::Duration> took);
  void RecallNewlyReady();
  void Succeed();
  void End(const api::JobStatus& ending);

  Database& database_;
  const BlobStore& store_;
  absl::Time now_;
  int64_t id_;
  std::string owner_;
  std::string source_hash_;
  std::string fingerprint_;
  std::map<std::string, std::string> input_digests_;  // Read on first use.
  std::vector<int64_t> newly_ready_;
};

}  // namespace thaw::server
