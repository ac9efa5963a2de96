// Times a real server and real workers over TLS on loopback.
//
//   service_bench STATE PART...
//
// The part `history` fills STATE with past jobs. The others are list, latency, tasks and upload.

#include <algorithm>
#include <atomic>
#include <iostream>
#include <list>
#include <random>
#include <thread>

#include "absl/strings/str_format.h"
#include "proto/connection.h"
#include "proto/digest.h"
#include "proto/version.h"
#include "server/facility.h"
#include "tests/support/program.h"
#include "tests/support/tally/tally.pb.h"

namespace thaw {
namespace {

namespace fs = std::filesystem;

constexpr int kPastJobs = 100'000;
constexpr int kWorkers = 100;
constexpr int kWatchers = 200;
constexpr int kTasks = 20'000;
constexpr int64_t kUploadBytes = int64_t{1} << 30;

void Require(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status << "\n";
  std::abort();
}

api::JobRequest EmptyTasks(int count) {
  tally::IdleOptions options;
  options.set_tasks(count);
  options.set_seed(absl::ToUnixNanos(absl::Now()));
  api::JobRequest request;
  request.set_command("idle");
  request.mutable_options()->PackFrom(options);
  return request;
}

double SecondsOf(const std::function<void()>& body) {
  const absl::Time start = absl::Now();
  body();
  return absl::ToDoubleSeconds(absl::Now() - start);
}

void PrintTimes(const char* what, const std::function<double()>& seconds) {
  std::vector<double> times(31);
  std::ranges::generate(times, seconds);
  std::ranges::sort(times);
  absl::PrintF("%s: median %.1f ms, worst of %d %.1f ms\n", what, 1e3 * times[times.size() / 2],
               times.size(), 1e3 * times.back());
}

// One job runs, and the others are recalled.
void MakeHistory(const fs::path& state) {
  const auto facility =
      server::Facility::Open(state, {.embedded = true, .source_hash = SourceHash()}).value();
  const api::Account admin = *facility->accounts->Find(server::kAdminAccount).value();
  const api::JobRequest request = EmptyTasks(0);
  Require(facility->queue->Submit(admin, request).status());
  api::ClaimRequest claim;
  claim.mutable_worker()->set_id("bench");
  claim.mutable_worker()->set_source_hash(SourceHash());
  api::Completion completion;
  completion.set_lease(facility->queue->Claim(claim)->id());
  completion.mutable_outcome();
  Require(facility->queue->Complete(completion).status());
  for (int i = 1; i < kPastJobs; ++i) Require(facility->queue->Submit(admin, request).status());
}

class Bench {
 public:
  explicit Bench(const fs::path& state)
      : state_(state),
        server_(TALLY_DIR "/thaw-server", {"--state", state, "--listen", "127.0.0.1:0"}, folder_) {
    Eventually([&] { return !server_.out().empty(); });
    profile_ = ReadProfile(state / "admin.toml").value();
    client_.emplace(profile_);
  }

  void List() const {
    api::JobFilter filter;
    const int64_t last = client_->List(filter)->jobs(0).id();
    absl::PrintF("%d past jobs\n", last);
    const auto time = [&] { return SecondsOf([&] { Require(client_->List(filter).status()); }); };
    PrintTimes("List the newest 50", time);
    filter.set_before(last / 2);
    PrintTimes("List 50 from the middle", time);
    filter.set_unfinished(true);
    PrintTimes("List the unfinished", time);
    PrintTimes("thaw jobs, the whole command", [&] { return SecondsOfThaw({"jobs"}); });
  }

  void Latency() {
    StartWorkers(1);
    PrintTimes("Submit to the first progress after intake", [&] {
      int64_t job = 0;
      int64_t seen = 0;
      const auto is_waiting = [](const api::JobStatus& status) {
        return status.stages_size() < 2 ||
               status.stages(1).tasks_running() + status.stages(1).done() == 0;
      };
      const double seconds = SecondsOf([&] {
        job = client_->Submit(EmptyTasks(1)).value();
        Require(client_->Watch(job, seen, is_waiting).status());
      });
      Finish(*client_, job);
      return seconds;
    });
  }

  void Tasks() {
    StartWorkers(kWorkers);
    std::list<Connection> connections;
    for (int i = 0; i < kWatchers; ++i)
      Require(connections.emplace_back(profile_).ListWorkers().status());
    for (const int watchers : {0, kWatchers}) {
      std::vector<std::jthread> watching;
      watching.reserve(watchers);
      const double seconds = SecondsOf([&] {
        const int64_t job = client_->Submit(EmptyTasks(kTasks)).value();
        for (auto next = connections.begin(); std::ssize(watching) < watchers; ++next) {
          watching.emplace_back([next, job] { Finish(*next, job); });
        }
        Finish(*client_, job);
      });
      absl::PrintF("%d empty tasks, %d workers, %d watchers: %.0f tasks/s\n", kTasks, kWorkers,
                   watchers, kTasks / seconds);
    }
  }

  void Upload() const {
    std::string bytes(kUploadBytes, 0);
    std::mt19937_64 random(absl::ToUnixNanos(absl::Now()));
    std::generate_n(bytes.begin(), kChunkBytes, std::ref(random));
    for (int64_t at = kChunkBytes; at < kUploadBytes; at += kChunkBytes) {
      bytes.copy(&bytes[at], kChunkBytes);
    }
    const auto print = [](const char* what, double seconds) {
      absl::PrintF("%s: %.0f MB/s\n", what, kUploadBytes / 1e6 / seconds);
    };
    print("The disk alone: write and flush",
          SecondsOf([&] { Require(WriteWholeFile(folder_ / "stack", bytes)); }));
    print("thaw, the whole command with hashing", SecondsOfThaw({"size", "stack"}));
    ++bytes[0];
    api::Upload upload;
    upload.set_sha256(Sha256Of(bytes));
    upload.set_size(kUploadBytes);
    print("Upload, verified and flushed", SecondsOf([&] {
            Require(client_->Upload(upload,
                                    [&](int64_t, const ChunkSink& sink) { return sink(bytes); }));
          }));
  }

 private:
  static void Finish(const Connection& connection, int64_t job) {
    int64_t seen = 0;
    const api::JobStatus end = connection.Watch(job, seen, [](auto&) { return true; }).value();
    if (end.state() != api::JobStatus::SUCCEEDED) Require(absl::InternalError(end.DebugString()));
  }

  double SecondsOfThaw(std::vector<std::string> words) const {
    words.push_back("--profile=" + (state_ / "admin.toml").string());
    return SecondsOf([&] {
      Program thaw(TALLY_DIR "/thaw", words, folder_);
      if (thaw.Wait() != 0) Require(absl::InternalError(thaw.err()));
    });
  }

  void StartWorkers(int count) {
    const std::vector<std::string> words = {"--profile", state_ / "worker.toml", "--device=cpu"};
    while (std::ssize(workers_) < count)
      workers_.emplace_back(TALLY_DIR "/thaw-worker", words, folder_);
    while (client_->ListWorkers()->workers_size() <= count) absl::SleepFor(absl::Milliseconds(100));
  }

  Scratch folder_;
  fs::path state_;
  Program server_;
  Profile profile_;
  std::optional<Connection> client_;
  std::list<Program> workers_;
};

int RunBench(const std::vector<std::string>& words) {
  if (words.size() < 3) {
    std::cerr << "usage: service_bench STATE [history] [list] [latency] [tasks] [upload]\n";
    return 2;
  }
  const auto wants = [&](const char* part) { return std::ranges::count(words, part) > 0; };
  const fs::path state = fs::absolute(words[1]);
  if (wants("history")) MakeHistory(state);
  Bench bench(state);
  if (wants("list")) bench.List();
  if (wants("upload")) bench.Upload();
  if (wants("latency")) bench.Latency();
  if (wants("tasks")) bench.Tasks();
  return 0;
}

}  // namespace
}  // namespace thaw

int main(int argc, char** argv) { return thaw::RunBench({argv, argv + argc}); }
