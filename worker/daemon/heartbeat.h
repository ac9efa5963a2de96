#pragma once

// Keeps a lease alive from a thread of its own, however busy the task is.

#include <atomic>
#include <string>
#include <thread>

#include "absl/synchronization/notification.h"
#include "proto/connection.h"

namespace thaw::daemon {

// Thread-safe. Beats until it is destroyed.
class Heartbeat {
 public:
  Heartbeat(const Connection& connection, const std::string& lease, double planned_units);
  ~Heartbeat();

  // For the next beat. False once the server has ended the lease.
  bool Report(double done, double total);

  double total() const { return total_; }

 private:
  void Beat(const Connection& connection, const std::string& lease);

  std::atomic<double> done_ = 0;
  std::atomic<double> total_;
  std::atomic<bool> held_ = true;
  absl::Notification stop_;
  std::thread thread_;
};

}  // namespace thaw::daemon
