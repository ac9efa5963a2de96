#include "worker/daemon/heartbeat.h"

#include <algorithm>
#include <cmath>

namespace thaw::daemon {
namespace {

// Sets how smoothly the progress bar moves, and how soon a cancelled task hears of it.
constexpr absl::Duration kInterval = absl::Milliseconds(250);
constexpr absl::Duration kTimeToStop = absl::Seconds(1);

}  // namespace

Heartbeat::Heartbeat(const Connection& connection, const std::string& lease, double planned_units,
                     std::function<void()> on_overrun)
    : total_(planned_units),
      on_overrun_(std::move(on_overrun)),
      thread_([this, &connection, lease] { Beat(connection, lease); }) {}

Heartbeat::~Heartbeat() {
  stop_.Notify();
  thread_.join();
}

bool Heartbeat::Report(double done, double total) {
  if (std::isfinite(done) && std::isfinite(total) && total >= 0) {
    done_ = std::clamp(done, 0.0, total);
    total_ = total;
  }
  return held_;
}

void Heartbeat::Beat(const Connection& connection, const std::string& lease) {
  api::TaskProgress progress;
  progress.set_lease(lease);
  while (held_ && !stop_.WaitForNotificationWithTimeout(kInterval)) {
    progress.set_done(done_);
    progress.set_total(total_);
    const absl::Status status = connection.Heartbeat(progress);
    if (absl::IsAborted(status) || absl::IsUnauthenticated(status)) held_ = false;
  }
  if (!stop_.WaitForNotificationWithTimeout(kTimeToStop)) on_overrun_();
}

}  // namespace thaw::daemon
