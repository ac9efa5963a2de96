// A worker with a chain of two small stages that use all of stage.h, and fail on request.

#include <omp.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "nlohmann/json.hpp"
#include "tests/support/tally/tally.pb.h"
#include "worker/daemon/daemon.h"

namespace thaw::tally {
namespace {

// Too large to travel within a message.
constexpr int kPaddingBytes = 100'000;
// A large result. Twice as much is too large for a task's last message.
constexpr int kBulkBytes = 17 << 20;

void Trace(const AddOptions& options, const std::string& line) {
  if (options.has_trace()) std::ofstream(options.trace(), std::ios::app) << line + "\n";
}

absl::Status Chain(const TallyOptions& options, TaskContext& context) {
  context.Fork({Task("add", options.add())}, Task("write", options.write()));
  return absl::OkStatus();
}

absl::Status Intake(const AddOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const io::FileHandle table, context.inputs().Open(options.table()));
  THAW_ASSIGN_OR_RETURN(const std::string text, table->ReadAll());
  std::vector<Reference> files;
  for (absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    const bool optional = absl::ConsumePrefix(&line, "?");
    files.push_back({std::string(line), absl::StrCat("row ", files.size() + 1), optional});
  }
  if (files.empty()) return io::BadInput(table->name(), "it names no file");
  THAW_RETURN_IF_ERROR(context.RequireReferenced(options.table(), files));
  if (context.inputs().HasReferenced(options.table(), "note.txt")) context.Warn("there is a note");

  const Blob padding(std::string(kPaddingBytes, 'p'));
  std::vector<Task> shards;
  shards.reserve(files.size());
  for (const Reference& file : files) {
    if (!context.inputs().HasReferenced(options.table(), file.name)) continue;
    shards.push_back(
        Task("add.shard", options,
             {{"file", Blob(file.name)}, {"row", Blob(file.where)}, {"pad", padding}}));
  }
  context.Fork(std::move(shards), Task("add.merge", options));
  return absl::OkStatus();
}

absl::Status Misbehave(const AddOptions& options, const TaskContext& context) {
  if (options.fault() == AddOptions::THROW) throw std::out_of_range("no such shelf");
  if (options.fault() == AddOptions::CRASH) std::raise(SIGKILL);
  if (options.fault() == AddOptions::CRASH_ONCE && std::filesystem::create_directory("crashed")) {
    std::raise(SIGKILL);
  }
  if (!options.has_gate()) return absl::OkStatus();
  Trace(options, absl::StrCat("at the gate ", getpid(), " ", getppid()));
  while (!std::filesystem::exists(options.gate())) {
    if (!context.Progress(0.5, 1) && options.fault() != AddOptions::HANG) {
      Trace(options, "cancelled");
      return absl::CancelledError("at the gate");
    }
    absl::SleepFor(absl::Milliseconds(5));
  }
  return absl::OkStatus();
}

absl::Status Shard(const AddOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const std::string row, context.arguments().Read("row"));
  Trace(options, row);
  const auto prepare = [&]() -> absl::StatusOr<std::unique_ptr<std::string>> {
    Trace(options, absl::StrCat("prepared on ", omp_get_max_threads(), " threads"));
    THAW_ASSIGN_OR_RETURN(const std::string padding, context.arguments().Read("pad"));
    return std::make_unique<std::string>(padding);
  };
  THAW_ASSIGN_OR_RETURN(const auto padding, context.Prepared<std::string>("pad", prepare));
  if (*padding != std::string(kPaddingBytes, 'p')) return absl::InternalError("wrong padding");
  absl::SleepFor(absl::Seconds(options.pause_seconds()));
  if (row == "row 3") THAW_RETURN_IF_ERROR(Misbehave(options, context));

  THAW_ASSIGN_OR_RETURN(const std::string name, context.arguments().Read("file"));
  THAW_ASSIGN_OR_RETURN(const auto file, context.inputs().OpenReferenced(options.table(), name));
  THAW_ASSIGN_OR_RETURN(const std::string bytes, file->ReadAll());
  const auto sum = std::accumulate(bytes.begin(), bytes.end(), int64_t{0});
  context.Output("sum", Blob(std::to_string(static_cast<int64_t>(sum * options.scale()))));
  return absl::OkStatus();
}

absl::Status Merge(const AddOptions& options, TaskContext& context) {
  std::string sums;
  for (const Blobs& child : context.children()) {
    THAW_ASSIGN_OR_RETURN(const std::string sum, child.Read("sum"));
    sums += sum + "\n";
  }
  context.Output("sums", Blob(sums));
  context.Result(options.fault() == AddOptions::STRAY_RESULT ? "../sums.txt" : "sums.txt",
                 Blob(sums));
  context.Result("parts/padding", Blob(std::string(kPaddingBytes, 'r')));
  context.Result("parts/table.txt", Blob("padding\n2.mrc\n"));
  context.Result("report.html", Blob("<title>Sums</title>" + sums));
  if (options.fault() == AddOptions::BULK) {
    const Blob bulk(std::string(kBulkBytes, 'b'));
    context.Result("bulk", bulk);
    context.Result("parts/bulk", bulk);
    context.Summarize("bulk", bulk.Read().value() + bulk.Read().value());
    context.Fork({}, Task("add.tidy", options, {{"sums", Blob(sums)}}));
  }
  context.Result("total.txt", Blob("to be replaced"));
  context.Summarize("sums", {{"count", context.children().size()}});
  return absl::OkStatus();
}

absl::Status Tidy(const AddOptions& /*options*/, TaskContext& context) {
  context.Summarize("bulk", nullptr);
  context.Output("sums", context.arguments().Get("sums").value());
  return absl::OkStatus();
}

absl::Status Size(const SizeOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file, context.inputs().Open(options.file()));
  context.Result("size.txt", Blob(absl::StrCat(file->size(), "\n")));
  return absl::OkStatus();
}

absl::Status Idle(const IdleOptions& options, TaskContext& context) {
  std::vector<Task> tasks;
  tasks.reserve(options.tasks());
  for (int i = 0; i < options.tasks(); ++i) {
    tasks.push_back(Task("idle.task", options, {{"number", Blob(std::to_string(i))}}));
  }
  context.Fork(std::move(tasks), Task("idle.task", options));
  return absl::OkStatus();
}

absl::Status DoNothing(const IdleOptions& /*options*/, TaskContext& /*context*/) { return {}; }

absl::Status Write(const WriteOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const std::string sums, context.children().front().Read("sums"));
  int64_t total = options.offset();
  for (const absl::string_view sum : absl::StrSplit(sums, '\n', absl::SkipEmpty())) {
    total += std::stoll(std::string(sum));
  }
  context.Result(options.result_name(), Blob(std::to_string(total)));
  if (options.greet()) context.Conclude(absl::StrCat("The total is ", total));
  return absl::OkStatus();
}

}  // namespace
}  // namespace thaw::tally

int main(int argc, char** argv) {
  namespace tally = thaw::tally;
  thaw::Registry registry;
  registry.Add({.name = "tally", .stage = "Reading", .intake = true}, tally::Chain);
  registry.Add({.name = "add", .stage = "Reading", .intake = true}, tally::Intake);
  registry.Add({.name = "add.shard", .stage = "Adding", .unit = "files", .gpu = true},
               tally::Shard);
  registry.Add({.name = "add.merge", .stage = "Merging"}, tally::Merge);
  registry.Add({.name = "write", .stage = "Writing"}, tally::Write);
  registry.Add({.name = "add.tidy", .stage = "Merging"}, tally::Tidy);
  registry.Add({.name = "size", .stage = "Reading", .intake = true}, tally::Size);
  registry.Add({.name = "idle", .stage = "Reading", .intake = true}, tally::Idle);
  registry.Add({.name = "idle.task", .stage = "Idling"}, tally::DoNothing);
  return thaw::daemon::WorkerMain(argc, argv, registry);
}
