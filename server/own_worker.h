#pragma once

// The worker that a server keeps beside it.

#include <sys/types.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/queue/queue.h"

namespace thaw::server {

// Use it from the main thread: the worker dies with the thread that started it.
class OwnWorker {
 public:
  OwnWorker(std::vector<std::string> arguments, Queue& queue)
      : arguments_(std::move(arguments)), queue_(queue) {}
  OwnWorker(const OwnWorker&) = delete;
  // Stops the worker and waits for it.
  ~OwnWorker();

  // Starts a worker unless one is running. If the last one died, its task is freed at once. Fails
  // if workers keep dying before they take a task.
  absl::Status KeepAlive();

 private:
  std::vector<std::string> arguments_;
  Queue& queue_;
  pid_t process_ = 0;
  absl::Time started_;
  int false_starts_ = 0;
};

}  // namespace thaw::server
