#include "proto/process.h"

#include <fcntl.h>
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

std::vector<char*> PointersTo(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

}  // namespace

absl::StatusOr<pid_t> StartSibling(const std::string& program, std::vector<std::string> arguments,
                                   int death_signal, int output) {
  std::error_code error;
  std::string path = std::filesystem::read_symlink("/proc/self/exe", error).parent_path() / program;
  if (error) return DiskError("find", program, error);
  if (access(path.c_str(), X_OK) != 0) return DiskError("run", path);
  arguments.insert(arguments.begin(), path);
  const std::vector<char*> argv = PointersTo(arguments);
  const sigset_t blocked = SetOf({SIGINT, SIGHUP});

  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) return DiskError("start", path);
  if (child > 0) return child;
  // The parent has threads, so only async-signal-safe calls may follow.
  sigprocmask(SIG_SETMASK, &blocked, nullptr);
  prctl(PR_SET_PDEATHSIG, death_signal);
  if (output >= 0) dup2(output, STDOUT_FILENO);
  closefrom(STDERR_FILENO + 1);  // Not every library has them closed for us.
  if (getppid() == parent) execv(argv[0], argv.data());
  _exit(127);
}

absl::StatusOr<std::string> RunProgram(std::vector<std::string> words) {
  const std::string program = words.front();
  words.insert(words.begin(), {"timeout", "--kill-after=5", "60"});
  const std::vector<char*> argv = PointersTo(words);
  const sigset_t none = SetOf({});
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return DiskError("run", program);
  const Descriptor reading(ends[0]);
  const pid_t child = fork();
  if (child == 0) {
    sigprocmask(SIG_SETMASK, &none, nullptr);
    std::signal(SIGPIPE, SIG_DFL);
    dup2(ends[1], STDOUT_FILENO);
    closefrom(STDERR_FILENO + 1);
    execvp(argv[0], argv.data());
    _exit(127);
  }
  close(ends[1]);
  if (child < 0) return DiskError("run", program);
  std::string output;
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = read(reading.get(), buffer.data(), buffer.size())) > 0;) {
    output.append(buffer.data(), size);
  }
  int wait_status = 0;
  waitpid(child, &wait_status, 0);
  if (wait_status == 0) return output;
  return absl::InternalError(program + " " + DescribeExit(wait_status));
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

std::string HostName() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return host.data();
}

std::string WorkerName(pid_t process) { return absl::StrCat(HostName(), ":", process); }

int ExitStatus(const std::string& program, const absl::Status& status) {
  if (status.ok()) return 0;
  if (!status.message().empty()) absl::FPrintF(stderr, "%s: %s\n", program, status.message());
  return absl::IsInvalidArgument(status) ? 2 : 1;
}

}  // namespace thaw
