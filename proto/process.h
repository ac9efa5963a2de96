#pragma once

// How the three programs start one another, and how they end.

#include <sys/types.h>

#include <csignal>
#include <initializer_list>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace thaw {

// Stops a worker whose server is stopping too, and so need not be given the tasks back.
constexpr int kStopWithServer = SIGUSR1;

// Starts `program` from the folder of the running one. It gets `death_signal` when the calling
// thread ends, however that happens. The terminal's interrupt and hang-up do not reach it, since
// stopping it is the caller's business. `output`, if given, becomes its standard output.
absl::StatusOr<pid_t> StartSibling(const std::string& program, std::vector<std::string> arguments,
                                   int death_signal, int output = -1);

// Runs a program from $PATH, for up to a minute, and returns its standard output. Its standard
// error is this process's. Any exit status but 0 is an error.
absl::StatusOr<std::string> RunProgram(std::vector<std::string> words);

// For a status from waitpid: such as "was killed by signal 11 (Segmentation fault)".
std::string DescribeExit(int wait_status);

// Blocks them for sigwait. Call it before any thread starts.
sigset_t BlockSignals(std::initializer_list<int> signals);

std::string HostName();

// What the server calls the worker with this process id on this machine.
std::string WorkerName(pid_t process);

// Prints any error that has a message, and returns 0, 2 for bad input, or 1.
int ExitStatus(const std::string& program, const absl::Status& status);

}  // namespace thaw
