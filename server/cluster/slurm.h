#pragma once

// Asks Slurm for workers while tasks wait. Workers leave by themselves when idle.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace thaw::server {

constexpr absl::Duration kSlurmInterval = absl::Seconds(2);

struct SlurmSettings {
  std::string script;
  int max_jobs = 1;
  // Of this server's Slurm jobs. They are found by it, so a restart forgets none.
  std::string job_name;
  // Runs a program, and returns what it has printed.
  std::function<absl::StatusOr<std::string>(std::vector<std::string>)> run;
};

// Not thread-safe.
class SlurmPool {
 public:
  explicit SlurmPool(SlurmSettings settings) : settings_(std::move(settings)) {}

  // Call it every kSlurmInterval. `backlog` is how many tasks wait for a worker, and `arrivals` how
  // many workers have ever joined. After an error, or Slurm jobs that end without a worker having
  // joined, it submits nothing for a while.
  absl::Status Adjust(int64_t backlog, int64_t arrivals, absl::Time now);

 private:
  absl::Status Review(int64_t backlog, int64_t arrivals);

  const SlurmSettings settings_;
  int64_t last_backlog_ = 0;
  int64_t jobs_expected_ = 0;
  int64_t arrivals_at_submission_ = -1;
  bool may_have_pending_ = true;
  absl::Time next_review_ = absl::InfinitePast();
  absl::Duration pause_;
};

}  // namespace thaw::server
