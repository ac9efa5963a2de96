#include "server/cluster/slurm.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "proto/log.h"
#include "proto/status_macros.h"

namespace thaw::server {
namespace {

// Slurm's controller serves the whole site, so it is asked seldom.
constexpr absl::Duration kReviewInterval = absl::Seconds(10);
constexpr absl::Duration kFirstPause = absl::Seconds(30);
constexpr absl::Duration kLongestPause = absl::Minutes(30);

}  // namespace

absl::Status SlurmPool::Adjust(int64_t backlog, int64_t arrivals, absl::Time now) {
  // A backlog that the present workers clear at once is none, and nor does a lull count.
  const int64_t before = std::exchange(last_backlog_, backlog);
  const int64_t lasting = std::min(backlog, before);
  if (now < next_review_ || (lasting == 0 && (backlog + before > 0 || !may_have_pending_))) {
    return absl::OkStatus();
  }
  absl::Status status = Review(lasting, arrivals);
  if (!status.ok()) pause_ = std::clamp(2 * pause_, kFirstPause, kLongestPause);
  next_review_ = now + (status.ok() ? kReviewInterval : pause_);
  return status;
}

absl::Status SlurmPool::Review(int64_t backlog, int64_t arrivals) {
  // By default squeue leaves out hidden partitions, and promises no suspended job.
  THAW_ASSIGN_OR_RETURN(const std::string listing,
                        settings_.run({"squeue", "--me", "--all", "--name=" + settings_.job_name,
                                       "--states=PENDING,CONFIGURING,RUNNING,SUSPENDED,COMPLETING",
                                       "--noheader", "--format=%i %T"}));
  int64_t jobs = 0;
  int64_t on_their_way = 0;
  std::vector<std::string> pending;
  for (const absl::string_view line : absl::StrSplit(listing, '\n', absl::SkipWhitespace())) {
    const auto [id, state] = std::pair<std::string, std::string>(absl::StrSplit(line, ' '));
    ++jobs;
    on_their_way += state == "PENDING" || state == "CONFIGURING";  // Its node is booting.
    if (state == "PENDING") pending.push_back(id);
  }
  may_have_pending_ = !pending.empty();
  if (arrivals != arrivals_at_submission_) pause_ = absl::ZeroDuration();
  if (std::exchange(jobs_expected_, jobs) > jobs && arrivals == arrivals_at_submission_) {
    return absl::FailedPreconditionError(
        "a Slurm job has ended, but no worker came of it; see its output");
  }
  if (backlog == 0 && !pending.empty()) {
    LogInfo(absl::StrCat("cancelling ", pending.size(), " pending Slurm jobs: no task waits"));
    jobs_expected_ -= pending.size();
    pending.insert(pending.begin(), {"scancel", "--state=PENDING"});
    return settings_.run(pending).status();
  }
  for (int64_t wanted = std::min(backlog - on_their_way, settings_.max_jobs - jobs); wanted > 0;
       --wanted) {
    THAW_ASSIGN_OR_RETURN(const std::string id,
                          settings_.run({"sbatch", "--parsable", "--job-name=" + settings_.job_name,
                                         settings_.script}));
    LogInfo(absl::StrCat("submitted the Slurm job ", absl::StripAsciiWhitespace(id), ": ", backlog,
                         " tasks wait"));
    ++jobs_expected_;
    arrivals_at_submission_ = arrivals;
    may_have_pending_ = true;
  }
  return absl::OkStatus();
}

}  // namespace thaw::server
