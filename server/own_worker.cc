#include "server/own_worker.h"

#include <sys/wait.h>

#include "absl/time/clock.h"
#include "proto/log.h"
#include "proto/process.h"
#include "proto/status_macros.h"

namespace thaw::server {
namespace {

constexpr absl::Duration kStartingTime = absl::Seconds(10);
constexpr int kMaxFalseStarts = 3;

}  // namespace

OwnWorker::~OwnWorker() {
  if (process_ == 0) return;
  kill(process_, kStopWithServer);  // It waits for its own processes.
  kill(process_, SIGCONT);
  waitpid(process_, nullptr, 0);
}

absl::Status OwnWorker::KeepAlive() {
  if (process_ != 0) {
    int wait_status = 0;
    if (waitpid(process_, &wait_status, WNOHANG) == 0) return absl::OkStatus();
    const std::string fate = DescribeExit(wait_status);
    if (WIFEXITED(wait_status) && wait_status != 0) {  // It has said why.
      process_ = 0;
      return WEXITSTATUS(wait_status) == 2
                 ? absl::InvalidArgumentError("")
                 : absl::InternalError("thaw-worker cannot start: it " + fate);
    }
    LogWarning("the server's own worker " + fate);
    const bool had_task = queue_.LoseWorkers(WorkerName(std::exchange(process_, 0)), fate);
    false_starts_ = had_task || absl::Now() - started_ > kStartingTime ? 0 : false_starts_ + 1;
    if (false_starts_ == kMaxFalseStarts) {
      return absl::InternalError("thaw-worker cannot start: it " + fate);
    }
  }
  THAW_ASSIGN_OR_RETURN(process_, StartSibling("thaw-worker", arguments_, SIGKILL));
  started_ = absl::Now();
  return absl::OkStatus();
}

}  // namespace thaw::server
