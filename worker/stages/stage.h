#pragma once

// All that a stage sees of the service. A stage is a few functions, each a kind of task:
//
//   absl::Status Intake(const CountOptions& options, TaskContext& context) {
//     THAW_ASSIGN_OR_RETURN(const io::FileHandle table, context.inputs().Open(options.table()));
//     ...
//     THAW_RETURN_IF_ERROR(context.RequireReferenced(options.table(), stacks));
//     std::vector<Task> shards;
//     for (...) shards.push_back(Task("count.shard", options, {{"rows", Blob(rows)}}, row_count));
//     context.Fork(std::move(shards), Task("count.merge", options));
//     return absl::OkStatus();
//   }
//
//   void RegisterCount(Registry& registry) {
//     registry.Add({.name = "count", .stage = "Reading inputs", .intake = true}, Intake);
//     registry.Add({.name = "count.shard", .stage = "Counting", .unit = "particles"}, Shard);
//     registry.Add({.name = "count.merge", .stage = "Writing results"}, Merge);
//   }
//
// A job starts with the kind that has its command's name. A task lasts seconds and may use all
// cores. It must be a pure function of its options, the files that they name, its arguments and its
// children's outputs: those make the key under which its outcome is remembered. So give a task the
// narrowest options message that will do. Nothing that a task wrote counts unless it returns OK.
//
// To chain stages, fork the first one's intake with the second one as its continuation:
//
//   context.Fork({Task("likelihood", options.likelihood())}, Task("then", options.sampler()));

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"
#include "proto/status_macros.h"
#include "worker/compute/device.h"
#include "worker/stages/blob.h"
#include "worker/stages/inputs.h"

namespace google::protobuf {
class Message;
}

namespace thaw {

// A task yet to run.
struct Task {
  // Copies the options. `units` is its share of the progress bar, in the kind's unit.
  Task(std::string kind, const google::protobuf::Message& options, Blobs arguments = {},
       double units = 1);

  std::string kind;
  std::shared_ptr<const google::protobuf::Message> options;
  Blobs arguments;
  double units;
};

// A file that a table names.
struct Reference {
  std::string name;   // As the table spells it.
  std::string where;  // For the message if it cannot be found, such as "row 17".
  // If so, the job goes on without a file that cannot be found: ask Inputs::HasReferenced.
  bool optional = false;
};

// What a worker keeps from one task of a job to the next: see TaskContext::Prepared.
struct PreparedData {
  std::string key;
  std::shared_ptr<const void> value;
};

// What the daemon, or a test, gives a task.
struct TaskEnvironment {
  Inputs inputs;
  Blobs arguments;
  std::vector<Blobs> children;
  std::function<bool(double done, double total)> progress;
  PreparedData* prepared = nullptr;
  const Device* device = &CpuDevice();
};

// What it takes back.
struct TaskOutcome {
  Blobs outputs;
  Blobs results;
  std::map<std::string, std::string> summary;  // JSON by section.
  std::vector<std::string> warnings;
  std::vector<std::string> findings;
  std::vector<Task> children;
  std::optional<Task> continuation;
  std::optional<double> later_work;  // See TaskContext::Foresee.
  // If there are any, the rest is void: the task runs again once the client has supplied them.
  std::vector<Reference> missing;
  std::string missing_from;
};

// Only inputs() and Progress() may be used from several threads.
class TaskContext {
 public:
  explicit TaskContext(TaskEnvironment environment) : environment_(std::move(environment)) {}

  // Reading.

  const Inputs& inputs() const { return environment_.inputs; }

  // OK once all these files, named in the input `table`, can be had from Inputs::OpenReferenced.
  // Otherwise return the error as it is: the client looks for them, and the task starts again.
  absl::Status RequireReferenced(const std::string& table, std::span<const Reference> references);

  // What the forking task gave this one: arguments().Read("calibration").
  const Blobs& arguments() const { return environment_.arguments; }

  // In a continuation: the outputs of each child, in the order forked. If a child forked in turn,
  // its outputs are those of its own continuation.
  std::span<const Blobs> children() const { return environment_.children; }

  // Calls make(), which returns a StatusOr of a unique or shared pointer to T, unless this worker
  // still holds the value for this job and key. It holds one value at a time. The value may keep
  // a copy of inputs() and open files, but no blob, and no reference to the context or options.
  template <typename T, typename Make>
  absl::StatusOr<std::shared_ptr<const T>> Prepared(const std::string& key, const Make& make) {
    PreparedData& held = *environment_.prepared;
    if (held.value == nullptr || held.key != key) {
      held = {};  // Frees the old value first.
      THAW_ASSIGN_OR_RETURN(const std::shared_ptr<const T> value, make());
      held = {key, value};
    }
    return std::static_pointer_cast<const T>(held.value);
  }

  // Where heavy loops run: device().Get<Family>().
  const Device& device() const { return *environment_.device; }

  // Progress.

  // This task's own progress, in its kind's unit; the server adds up the tasks of a stage. Cheap.
  // False means that the job was cancelled: return soon, with any error.
  bool Progress(double done, double total) const { return environment_.progress(done, total); }

  // Writing.

  // For the continuation that waits for this task. A task that forks has no outputs of its own.
  void Output(const std::string& name, Blob blob) { outcome_.outputs.Set(name, std::move(blob)); }

  // A file for --out, such as "profile.csv" or "masks/a.mrc". Files appear only if the whole job
  // succeeds. A continuation's file replaces an earlier task's file of the same name.
  void Result(const std::string& name, Blob blob) { outcome_.results.Set(name, std::move(blob)); }

  // A top-level section of summary.json, replaced like a result. The service adds "command",
  // "version", "options", "inputs", "timings" and "warnings".
  void Summarize(const std::string& section, const nlohmann::ordered_json& content);

  // Lines that the client prints when the job has succeeded: a caution, and a headline figure.
  void Warn(std::string line) { outcome_.warnings.push_back(std::move(line)); }
  void Conclude(std::string line) { outcome_.findings.push_back(std::move(line)); }

  // The children run in any order, on any worker, and then the continuation. Without children, it
  // simply runs next. At most once in a task.
  void Fork(std::vector<Task> children, Task continuation) {
    outcome_.children = std::move(children);
    outcome_.continuation = std::move(continuation);
  }

  // With Fork, for --dry-run, which times the first children and scales up: all that follows these
  // children costs about `times` as much as they do together. An iteration with five to come says
  // 5. Without it, the estimate ends with these children, and says so. It changes no result.
  void Foresee(double times) { outcome_.later_work = times; }

  TaskOutcome TakeOutcome() && { return std::move(outcome_); }

 private:
  TaskEnvironment environment_;
  TaskOutcome outcome_;
};

struct TaskKind {
  std::string name;
  std::string stage;  // Labels the progress bar. Kinds that share it share the bar and its unit.
  std::string unit;   // Plural, such as "particles". If empty, the bar shows only a percentage.
  // Light work that checks inputs, which the server's own small worker may take.
  bool intake = false;
  // It goes to a worker with a GPU while there is one. The other kinds' device is the CPU.
  bool gpu = false;
};

// The kinds of task that a worker can run.
class Registry {
 public:
  struct Entry {
    TaskKind kind;
    const google::protobuf::Message* prototype;  // Of its options.
    std::function<absl::Status(const google::protobuf::Message&, TaskContext&)> run;
  };

  template <typename Options>
  void Add(const TaskKind& kind, absl::Status (*run)(const Options&, TaskContext&)) {
    entries_[kind.name] = {kind, &Options::default_instance(),
                           [run](const google::protobuf::Message& options, TaskContext& context) {
                             return run(static_cast<const Options&>(options), context);
                           }};
  }

  absl::StatusOr<const Entry*> Find(const std::string& kind) const;

  // Checks the options' ranges, runs the task and checks what it forked. An exception becomes an
  // error. The environment's inputs are narrowed to the files that the options name.
  absl::StatusOr<TaskOutcome> Run(const std::string& kind, const google::protobuf::Message& options,
                                  TaskEnvironment environment) const;

 private:
  // The kind's entry, if it takes options of this type.
  absl::StatusOr<const Entry*> Match(const std::string& kind,
                                     const google::protobuf::Message& options) const;

  std::map<std::string, Entry> entries_;
};

}  // namespace thaw
