#include "client/cli/cli.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <thread>

#include "client/cli/completion.h"
#include "client/cli/control.h"
#include "client/cli/job_runner.h"
#include "proto/command_line.h"
#include "proto/flags.h"
#include "proto/process.h"
#include "proto/status_macros.h"

namespace thaw::cli {
namespace {

constexpr int kJobIsOver = SIGUSR1;

// Ends by the same signal, which is how a shell knows to leave its loop too.
[[noreturn]] void EndBy(int signal, const std::string& advice) {
  std::fputs(TerminalColumns() > 0 ? "\n" : "", stderr);
  std::fprintf(stderr, "thaw: interrupted. %s.\n", advice.c_str());
  std::signal(signal, SIG_DFL);
  const sigset_t set = BlockSignals({signal});
  std::raise(signal);
  pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
  std::_Exit(128 + signal);  // A container's first process cannot signal itself.
}

// Runs `body`. On a signal, another thread calls `interrupt`, prints its advice and ends the
// process.
absl::Status UntilSignal(const std::function<absl::Status()>& body,
                         const std::function<std::string(int signal)>& interrupt) {
  const bool under_nohup = std::signal(SIGHUP, SIG_IGN) == SIG_IGN;
  const sigset_t signals = under_nohup ? BlockSignals({kJobIsOver, SIGINT, SIGTERM})
                                       : BlockSignals({kJobIsOver, SIGINT, SIGTERM, SIGHUP});
  if (!under_nohup) std::signal(SIGHUP, SIG_DFL);

  std::atomic<bool> over = false;
  std::thread listener([&] {
    int signal = 0;
    sigwait(&signals, &signal);
    if (!over) EndBy(signal, interrupt(signal));
  });
  absl::Status status = body();
  over = true;
  pthread_kill(listener.native_handle(), kJobIsOver);
  listener.join();
  return status;
}

absl::Status RunClient(int argc, const char* const* argv, google::protobuf::Message& jobs) {
  ClientOptions client;
  ControlCommands controls;
  PipelineCommand pipeline;
  CompletionCommand completion;
  std::vector<google::protobuf::Message*> commands = CommandsIn(jobs);
  commands.push_back(&pipeline);
  std::ranges::copy(CommandsIn(controls), std::back_inserter(commands));
  commands.push_back(&completion);
  if (argc > 1 && argv[1] == kCompleteRequest) {
    for (const std::string& word : Completions({argv + 2, argv + argc}, client, commands)) {
      std::puts(word.c_str());
    }
    return absl::OkStatus();
  }
  THAW_ASSIGN_OR_RETURN(const auto* options, ParseCommandLine(argc, argv, client, commands));
  if (options == nullptr) return absl::OkStatus();

  if (options == &completion) {
    std::fputs(CompletionScript(completion.shell()), stdout);
    return absl::OkStatus();
  }
  if (CommandOf(*options).has_group()) {
    absl::Mutex publishing;
    return UntilSignal([&] { return RunControl(client, controls, options, publishing); },
                       [&](int /*signal*/) {
                         publishing.Lock();
                         return "Jobs on the server run on";
                       });
  }
  std::vector<Step> steps = {{.options = CopyOf(*options)}};
  if (options == &pipeline) {
    THAW_ASSIGN_OR_RETURN(steps, ReadPipeline(pipeline, CommandsIn(jobs)));
  }
  JobRunner runner(client, CommandOf(*options), std::move(steps));
  // A dropped terminal is no reason to cancel a job on a server.
  return UntilSignal(
      [&] { return runner.Run(); },
      [&](int signal) { return runner.Interrupt(/*leave_running=*/signal == SIGHUP); });
}

}  // namespace

int ClientMain(int argc, const char* const* argv, google::protobuf::Message& commands) {
  return ExitStatus("thaw", RunClient(argc, argv, commands));
}

}  // namespace thaw::cli
