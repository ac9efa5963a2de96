#pragma once

// Decides whose task a free worker takes.
//
// Between users it is fair queuing by time: the one who has had least of the workers, for their
// share, goes next. An absent user saves up only a few seconds, which is enough for a small job to
// start with the next free worker. Among a user's own jobs, priority comes first. Then come the
// jobs that have run least, in steps of a factor of four, and within a step the oldest: a small job
// overtakes a huge one, while jobs of like size finish in turn rather than all at the end.

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace thaw::server {

// What a task asks of its worker. The numbers are stored.
enum Need { kNeedsIntake = 0, kNeedsCpu = 1, kNeedsGpu = 2 };
constexpr int kNeeds = 3;

struct ReadyTask {
  int64_t job;
  int64_t id;
  std::string position;
  Need need;
};

// Not thread-safe. Calls about a job that it does not have do nothing.
class Scheduler {
 public:
  // `max_workers` is 0 for no limit, and does not count intake.
  void SetLimits(const std::string& user, double share, int max_workers);

  // Or changes its priority.
  void AddJob(int64_t job, const std::string& user, int priority);
  // With its ready tasks. Those that were taken must have been returned or finished.
  void RemoveJob(int64_t job);

  void Add(const ReadyTask& task);
  // For a worker that runs tasks up to `ability`, and has prepared the data of `held_job`.
  std::optional<ReadyTask> Take(Need ability, int64_t held_job);
  // A worker has spent this long on the job.
  void Charge(int64_t job, double seconds);
  void Finish(const ReadyTask& task);

  // Whether the job has a ready task that is not intake.
  bool AwaitsWorker(int64_t job) const;
  // How many more workers could be put to work.
  int64_t Backlog() const;

 private:
  struct Job {
    int priority = 0;
    double seconds = 0;
    std::array<std::map<std::string, int64_t>, kNeeds> ready;  // By position.

    int64_t Backlog() const { return ready[kNeedsCpu].size() + ready[kNeedsGpu].size(); }
  };
  struct User {
    double share = 1;
    int max_workers = 0;
    int workers = 0;
    double served = 0;  // Seconds over share.
    std::map<int64_t, Job> jobs;
  };

  static std::optional<ReadyTask> NextOf(const User& user, Need ability, int64_t held_job);
  User* UserOf(int64_t job) const;

  std::map<std::string, User> users_;
  std::map<int64_t, User*> user_of_;
  double front_ = 0;  // How far every user who kept asking has been served.
};

}  // namespace thaw::server
