#include "server/queue/scheduler.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace thaw::server {
namespace {

// A worker stays with the job that it has prepared until that job's user is this far ahead.
constexpr double kLoyaltySeconds = 5;
// The most that a user can be behind. It outweighs loyalty.
constexpr double kCreditSeconds = 10;
// A running task counts as this much, which spreads out the workers that come free together.
constexpr double kRunningSeconds = 30;
constexpr double kFirstStepSeconds = 10;

int StepOf(double seconds) {
  return seconds < kFirstStepSeconds ? 0 : 1 + std::ilogb(seconds / kFirstStepSeconds) / 2;
}

}  // namespace

void Scheduler::SetLimits(const std::string& user, double share, int max_workers) {
  users_[user].share = share;
  users_[user].max_workers = max_workers;
}

void Scheduler::AddJob(int64_t job, const std::string& user, int priority) {
  user_of_[job] = &users_[user];
  user_of_[job]->jobs[job].priority = priority;
}

Scheduler::User* Scheduler::UserOf(int64_t job) const {
  const auto found = user_of_.find(job);
  return found == user_of_.end() ? nullptr : found->second;
}

void Scheduler::RemoveJob(int64_t job) {
  if (User* user = UserOf(job)) user->jobs.erase(job);
  user_of_.erase(job);
}

void Scheduler::Add(const ReadyTask& task) {
  if (User* user = UserOf(task.job)) user->jobs[task.job].ready[task.need][task.position] = task.id;
}

std::optional<ReadyTask> Scheduler::NextOf(const User& user, Need ability, int64_t held_job) {
  if (user.max_workers > 0 && user.workers >= user.max_workers) ability = kNeedsIntake;
  std::optional<ReadyTask> next;
  std::tuple<int, int, bool> best;
  for (const auto& [id, job] : user.jobs) {
    const std::tuple rank(-job.priority, StepOf(job.seconds), id != held_job);
    if (next && rank >= best) continue;
    for (int need = 0; need <= ability; ++need) {
      if (job.ready[need].empty()) continue;
      const auto& [position, task] = *job.ready[need].begin();
      if (next && next->job == id && next->position < position) continue;
      next = {id, task, position, static_cast<Need>(need)};
      best = rank;
    }
  }
  return next;
}

std::optional<ReadyTask> Scheduler::Take(Need ability, int64_t held_job) {
  std::optional<ReadyTask> chosen;
  double least = 0;
  double least_served = INFINITY;
  for (auto& [name, user] : users_) {
    std::optional<ReadyTask> next = NextOf(user, ability, held_job);
    if (!next) continue;
    user.served = std::max(user.served, front_ - kCreditSeconds);
    least_served = std::min(least_served, user.served);
    const double burden = user.served + user.workers * kRunningSeconds / user.share -
                          (next->job == held_job ? kLoyaltySeconds : 0);
    if (chosen && burden >= least) continue;
    chosen = std::move(next);
    least = burden;
  }
  if (!chosen) return chosen;
  User& user = *UserOf(chosen->job);
  user.jobs[chosen->job].ready[chosen->need].erase(chosen->position);
  if (chosen->need != kNeedsIntake) {
    ++user.workers;
    front_ = std::max(front_, least_served);
  }
  return chosen;
}

void Scheduler::Charge(int64_t job, double seconds) {
  if (User* user = UserOf(job)) {
    user->served += seconds / user->share;
    user->jobs[job].seconds += seconds;
  }
}

void Scheduler::Finish(const ReadyTask& task) {
  if (User* user = UserOf(task.job); user && task.need != kNeedsIntake) --user->workers;
}

bool Scheduler::AwaitsWorker(int64_t job) const {
  const User* user = UserOf(job);
  return user != nullptr && user->jobs.at(job).Backlog() > 0;
}

int64_t Scheduler::Backlog() const {
  int64_t backlog = 0;
  for (const auto& [name, user] : users_) {
    int64_t ready = 0;
    for (const auto& [id, job] : user.jobs) ready += job.Backlog();
    const int64_t room = std::max(0, user.max_workers - user.workers);
    backlog += user.max_workers > 0 ? std::min(ready, room) : ready;
  }
  return backlog;
}

}  // namespace thaw::server
