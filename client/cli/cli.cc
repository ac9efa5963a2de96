#include "client/cli/cli.h"

#include <pthread.h>

#include <atomic>
#include <cstdio>
#include <thread>

#include "client/cli/job_runner.h"
#include "proto/command_line.h"
#include "proto/flags.h"
#include "proto/process.h"
#include "proto/status_macros.h"

namespace thaw::cli {
namespace {

constexpr int kJobIsOver = SIGUSR1;

// Ends by the same signal, which is how a shell knows to leave its loop too.
[[noreturn]] void EndBy(int signal) {
  std::fputs(TerminalColumns() > 0 ? "\n" : "", stderr);
  std::fputs("thaw: interrupted. Repeat the command to resume.\n", stderr);
  std::signal(signal, SIG_DFL);
  const sigset_t set = BlockSignals({signal});
  std::raise(signal);
  pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
  std::_Exit(128 + signal);  // A container's first process cannot signal itself.
}

absl::Status Run(int argc, const char* const* argv, google::protobuf::Message& commands) {
  ClientOptions client;
  THAW_ASSIGN_OR_RETURN(const auto* options,
                        ParseCommandLine(argc, argv, client, CommandsIn(commands)));
  if (options == nullptr) return absl::OkStatus();

  const bool under_nohup = std::signal(SIGHUP, SIG_IGN) == SIG_IGN;
  const sigset_t signals = under_nohup ? BlockSignals({kJobIsOver, SIGINT, SIGTERM})
                                       : BlockSignals({kJobIsOver, SIGINT, SIGTERM, SIGHUP});
  if (!under_nohup) std::signal(SIGHUP, SIG_DFL);

  JobRunner runner(client, *options);
  std::atomic<bool> over = false;
  std::thread listener([&] {
    int signal = 0;
    sigwait(&signals, &signal);
    if (over) return;
    runner.Interrupt();
    EndBy(signal);
  });
  absl::Status status = runner.Run();
  over = true;
  pthread_kill(listener.native_handle(), kJobIsOver);
  listener.join();
  return status;
}

}  // namespace

int ClientMain(int argc, const char* const* argv, google::protobuf::Message& commands) {
  return ExitStatus("thaw", Run(argc, argv, commands));
}

}  // namespace thaw::cli
