#pragma once

// Keeps a lease alive from a thread of its own, however busy the task is.

#include <atomic>
#include <functional>
#include <string>
#include <thread>

#include "absl/synchronization/notification.h"
#include "proto/connection.h"

namespace thaw::daemon {

// Thread-safe. Beats until it is destroyed.
class Heartbeat {
 public:
  // `on_overrun` is called if it is still there a second after the server has ended the lease.
  Heartbeat(const Connection& connection, const std::string& lease, double planned_units,
            std::function<void()> on_overrun);
  ~Heartbeat();

  // For the next beat. False once the server has ended the lease.
  bool Report(double done, double total);

  double total() const { return total_; }
  bool is_held() const { return held_; }

 private:
  void Beat(const Connection& connection, const std::string& lease);

  std::atomic<double> done_ = 0;
  std::atomic<double> total_;
  std::atomic<bool> held_ = true;
  std::function<void()> on_overrun_;
  absl::Notification stop_;
  std::thread thread_;
};

}  // namespace thaw::daemon
