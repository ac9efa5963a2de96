#pragma once

// Keeps a worker's lease alive from a thread of its own, however busy the task is.

#include <atomic>
#include <functional>
#include <string>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "proto/connection.h"

namespace thaw::daemon {

// Thread-safe.
class Heartbeat {
 public:
  // `on_overrun` is called if a task has not ended a second after the server has ended its lease.
  Heartbeat(const Connection& connection, std::function<void()> on_overrun);
  ~Heartbeat();

  void Begin(const std::string& lease, double planned_units);
  // Returns whether the lease was still held.
  bool End();

  // For the next beat. False once the server has ended the lease.
  bool Report(double done, double total);

  double total() const { return total_; }

 private:
  void Beat(const Connection& connection);

  const std::function<void()> on_overrun_;
  std::atomic<double> done_ = 0;
  std::atomic<double> total_ = 0;
  std::atomic<bool> held_ = true;
  absl::Mutex mutex_;
  std::string lease_ ABSL_GUARDED_BY(mutex_);  // Empty between tasks.
  int beats_since_loss_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Notification stop_;
  std::thread thread_;
};

}  // namespace thaw::daemon
