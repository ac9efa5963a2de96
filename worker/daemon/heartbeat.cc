#include "worker/daemon/heartbeat.h"

#include <algorithm>
#include <cmath>

#include "worker/daemon/peak_memory.h"

namespace thaw::daemon {
namespace {

// Sets how smoothly the progress bar moves, and how soon a cancelled task hears of it.
constexpr absl::Duration kInterval = absl::Milliseconds(250);
constexpr int kBeatsToStop = 4;

}  // namespace

Heartbeat::Heartbeat(const Connection& connection, std::function<void()> on_overrun)
    : on_overrun_(std::move(on_overrun)), thread_([this, &connection] {
        while (!stop_.WaitForNotificationWithTimeout(kInterval)) Beat(connection);
      }) {}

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

void Heartbeat::Begin(const std::string& lease, double planned_units) {
  const absl::MutexLock lock(&mutex_);
  lease_ = lease;
  done_ = 0;
  total_ = planned_units;
  held_ = true;
  beats_since_loss_ = 0;
}

bool Heartbeat::End() {
  const absl::MutexLock lock(&mutex_);
  lease_.clear();
  return held_;
}

void Heartbeat::Beat(const Connection& connection) {
  api::TaskProgress progress;
  {
    const absl::MutexLock lock(&mutex_);
    if (lease_.empty()) return;
    if (!held_ && ++beats_since_loss_ == kBeatsToStop) on_overrun_();
    progress.set_lease(lease_);
    progress.set_done(done_);
    progress.set_total(total_);
    progress.set_peak_bytes(PeakBytes());
  }
  const absl::Status status = held_ ? connection.Heartbeat(progress) : absl::OkStatus();
  if (!absl::IsAborted(status) && !absl::IsUnauthenticated(status)) return;
  const absl::MutexLock lock(&mutex_);
  if (lease_ == progress.lease()) held_ = false;
}

}  // namespace thaw::daemon
