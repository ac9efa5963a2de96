#include "proto/process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/disk.h"

namespace thaw {
namespace {

sigset_t SetOf(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int number : signals) sigaddset(&set, number);
  return set;
}

}  // namespace

absl::StatusOr<pid_t> StartSibling(const std::string& program, std::vector<std::string> arguments,
                                   int death_signal, int output) {
  std::error_code error;
  std::string path = std::filesystem::read_symlink("/proc/self/exe", error).parent_path() / program;
  if (error) return DiskError("find", program, error);
  if (access(path.c_str(), X_OK) != 0) return DiskError("run", path);
  std::vector<char*> argv = {path.data()};
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);
  const sigset_t blocked = SetOf({SIGINT, SIGHUP});

  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) return DiskError("start", path);
  if (child > 0) return child;
  // The parent has threads, so only async-signal-safe calls may follow.
  sigprocmask(SIG_SETMASK, &blocked, nullptr);
  prctl(PR_SET_PDEATHSIG, death_signal);
  if (output >= 0) dup2(output, STDOUT_FILENO);
  if (getppid() == parent) execv(argv[0], argv.data());
  _exit(127);
}

std::string DescribeExit(int wait_status) {
  if (WIFEXITED(wait_status)) return absl::StrCat("ended with status ", WEXITSTATUS(wait_status));
  const int number = WTERMSIG(wait_status);
  if (number == SIGKILL) return "was killed by signal 9, as happens when memory runs out";
  return absl::StrCat("was killed by signal ", number, " (", strsignal(number), ")");
}

sigset_t BlockSignals(std::initializer_list<int> signals) {
  const sigset_t set = SetOf(signals);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  return set;
}

std::string WorkerName(pid_t process) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return absl::StrCat(host.data(), ":", process);
}

int ExitStatus(const std::string& program, const absl::Status& status) {
  if (status.ok()) return 0;
  absl::FPrintF(stderr, "%s: %s\n", program, status.message());
  return absl::IsInvalidArgument(status) ? 2 : 1;
}

}  // namespace thaw
