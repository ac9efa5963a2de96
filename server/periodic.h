#pragma once

#include <functional>
#include <thread>
#include <utility>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace thaw::server {

// Runs a chore after each interval, on a thread of its own, until it is destroyed.
class Periodic {
 public:
  Periodic(absl::Duration interval, std::function<void()> chore)
      : thread_([this, interval, chore = std::move(chore)] {
          while (!stop_.WaitForNotificationWithTimeout(interval)) chore();
        }) {}
  ~Periodic() {
    stop_.Notify();
    thread_.join();
  }

 private:
  absl::Notification stop_;
  std::thread thread_;
};

}  // namespace thaw::server
