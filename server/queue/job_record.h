#pragma once

// One job's rows in the database: its inputs, its tree of tasks, and how it ends.
//
// A task that forks is replaced by its continuation, which waits for the children and inherits the
// task's own waiter. A step, and with the last one the job, ends when a task that nobody waits for
// ends without a fork. A task whose key is in the memory ends as soon as it is ready, with the
// remembered outcome.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "proto/digest.h"
#include "proto/service.pb.h"
#include "server/access/granted_files.h"
#include "server/queue/scheduler.h"
#include "server/store/blob_store.h"
#include "server/store/database.h"

namespace thaw::server {

// The blobs that a message holds, small ones included.
std::vector<const api::Blob*> BlobsOf(const api::Outcome& outcome);
std::vector<const api::Blob*> BlobsOf(const api::Lease& lease);

// Whether a pipeline's steps have usable names, and read only the results of those before them.
absl::Status CheckSteps(const api::JobRequest& request);

// A transaction, and what the queue must learn of it once it is committed.
struct Change {
  Database& database;
  const BlobStore& store;
  const std::string& source_hash;
  absl::Time now;

  std::vector<api::JobStatus> opened;
  std::vector<ReadyTask> ready;
  std::vector<api::JobStatus> ended;
  std::vector<int64_t> noteworthy;  // Jobs whose watchers should hear of it at once.
  std::vector<std::string> log;
};

// What a dry run has seen of a task that has not ended.
struct RunningTask {
  double seconds = 0;
  double seconds_per_unit = 0;
  api::TaskProgress progress;
};

// A short-lived view, for use within one transaction. It throws what the database throws.
class JobRecord {
 public:
  JobRecord(Change& change, int64_t id);

  // A job that has yet to Start.
  static JobRecord Create(Change& change, const std::string& owner, const api::JobRequest& request);

  // Without stages, until it has ended.
  const api::JobStatus& header() const { return header_; }
  const std::string& fingerprint() const { return fingerprint_; }
  api::JobRequest Request();
  api::InputList Inputs();
  // Empty if the options name no such file.
  api::InputFile InputNamed(const std::string& name);
  // Empty if there are none, or they have expired. An unfinished pipeline has its steps' so far.
  std::optional<api::JobResult> Result();
  // Without the result. It knows nothing of the tasks that are running.
  api::JobStatus Status();

  // From the beginning, whatever has gone before. Files that are other jobs' results are waited
  // for.
  absl::Status Start(const InputFiles& files);
  // Goes on, or fails, if the jobs that it waits for have ended.
  void CheckSources();
  // Adds the files that are new, and readies the tasks that needed some.
  absl::Status Supply(const InputFiles& files);
  void SetPriority(int priority);

  // What a worker needs to run a ready task, less the lease's id.
  api::Lease Describe(int64_t task);
  std::string KeyOf(const api::Lease& work);

  // Ends a ready task from memory, if it is there.
  bool Recall(const api::Lease& work, const std::string& key);
  absl::Status Complete(int64_t task, const std::string& key, const api::Outcome& outcome,
                        absl::Duration took);
  // `found` are those that the server has found, and `missing` the rest.
  absl::Status AwaitFiles(int64_t task, const InputFiles& found, api::MissingFiles missing);
  // Ends a dry run if the rest of the job can be estimated from this task's pace.
  void WeighRunningTask(int64_t task, const RunningTask& running);
  // Returns how many workers have now been lost with this task.
  int CountLoss(int64_t task);

  // kCancelled counts as cancelled. Does nothing if the job has ended.
  void Fail(const absl::Status& error);

  void Log(const std::string& text, bool notable = false);

 private:
  // In job_inputs.cc.
  absl::Status AddInputs(const InputFiles& files);
  const std::string& DigestOfInput(const std::string& name);
  api::InputList InputsOf(const api::StepResult& step);
  // The results that the step reads. Lists all of its files, and what names stand for, in `start`.
  absl::StatusOr<api::InputList> TakeResults(const api::JobRequest& request, const api::Step& step,
                                             api::TaskSpec& start);
  absl::StatusOr<api::InputList> FindAmongResults(api::MissingFiles& missing);

  // In job_steps.cc.
  void BeginStep();
  void EndStep();
  Sha256 FingerprintOf(const std::vector<std::string>& inputs);
  void UpdateFingerprint(const std::vector<std::string>& inputs);
  // With the step's name, if there is one.
  std::string StageLabel(const std::string& stage) const;

  // In job_trial.cc.
  double TaskSeconds();
  std::pair<int64_t, api::TaskSpec> WaiterAndSpec(int64_t task);
  // Ends a dry run if the rest can be estimated, from the task that has just ended or is `running`.
  void WeighTrial(int64_t waiter, const api::TaskSpec& task, const RunningTask& running = {});
  // Its seconds are those still to come, and those of tasks that have not ended.
  void EndTrial(api::Estimate estimate);

  int64_t AddTask(api::TaskSpec spec, const std::string& position, int64_t waiter, int children);
  bool RecallOne(const api::Lease& work, const std::string& key);
  // `took` is absent for a remembered outcome.
  void Apply(int64_t task, const api::Outcome& outcome, std::optional<absl::Duration> took);
  // Recalls the tasks that have become ready, and announces the rest.
  void Settle();
  void Hold(const std::string& sha256, const char* role);
  void Keep(const api::JobResult& result);
  void Succeed(api::JobResult result);
  void End(api::JobStatus ending);
  void ClearTasks();
  void SaveHeader();

  Change& change_;
  Database& database_;
  int64_t id_;
  api::JobStatus header_;
  std::string fingerprint_;
  std::map<std::string, std::string> input_digests_;  // Those used so far.
  std::vector<int64_t> newly_ready_;
};

}  // namespace thaw::server
