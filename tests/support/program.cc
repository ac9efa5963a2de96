#include "tests/support/program.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <thread>
#include <utility>

namespace thaw {

Program::Program(const std::string& path, std::vector<std::string> arguments, const Scratch& folder)
    : process_(fork()) {
  if (process_ < 0) std::abort();
  if (process_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(creat((streams_ / "out").c_str(), 0600), STDOUT_FILENO);
  dup2(creat((streams_ / "err").c_str(), 0600), STDERR_FILENO);
  std::filesystem::current_path(folder.path());
  setenv("TMPDIR", folder.path().c_str(), 1);
  arguments.insert(arguments.begin(), path);
  std::vector<char*> argv(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();
  execv(argv[0], argv.data());
  _exit(127);
}

Program::~Program() {
  if (process_ == 0) return;
  Signal(SIGKILL);
  Wait();
}

void Program::Signal(int number) const {
  if (process_ != 0) kill(process_, number);
}

int Program::Wait() {
  int status = 0;
  waitpid(std::exchange(process_, 0), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

bool Eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

bool IsRunning(pid_t process) {
  std::error_code error;
  return !std::filesystem::read_symlink("/proc/" + std::to_string(process) + "/exe", error).empty();
}

}  // namespace thaw
