// Who gets the workers, and when more are asked for.

#include <map>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "server/access/throttle.h"
#include "server/cluster/slurm.h"
#include "server/queue/scheduler.h"

namespace thaw::server {
namespace {

// Workers that each take a task whenever they are free, in steps of a second.
class Sharing : public testing::Test {
 protected:
  struct Worker {
    int slowness = 1;
    std::optional<ReadyTask> task;
    int seconds_left = 0;
    int64_t held = 0;
  };

  void Add(int64_t job, const std::string& user, int tasks, int task_seconds = 2,
           int priority = 0) {
    scheduler.AddJob(job, user, priority);
    for (int i = 0; i < tasks; ++i) scheduler.Add({job, i, absl::StrCat(100'000 + i), kNeedsCpu});
    length[job] = task_seconds;
  }

  // Returns the workers' seconds by job.
  std::map<int64_t, double> Pass(int seconds) {
    std::map<int64_t, double> spent;
    for (int second = 0; second < seconds; ++second) {
      for (Worker& worker : workers) {
        const bool idle = !worker.task;
        if (idle) worker.task = scheduler.Take(kNeedsGpu, worker.held);
        if (idle && worker.task) {
          switches += std::exchange(worker.held, worker.task->job) != worker.task->job;
          worker.seconds_left = length[worker.held] * worker.slowness;
        }
      }
      for (Worker& worker : workers) {
        if (!worker.task) continue;
        ++spent[worker.held];
        scheduler.Charge(worker.held, 1);
        if (--worker.seconds_left == 0) scheduler.Finish(*std::exchange(worker.task, std::nullopt));
      }
    }
    return spent;
  }

  Scheduler scheduler;
  std::vector<Worker> workers = std::vector<Worker>(1);
  std::map<int64_t, int> length;
  int switches = 0;
};

TEST_F(Sharing, TimeFollowsSharesWhateverTheJobsAndWorkers) {
  for (const int count : {1, 3, 20}) {
    scheduler = {};
    workers.assign(count, {});
    workers.back().slowness = 3;
    scheduler.SetLimits("bob", 3, 0);
    for (const int64_t job : {1, 2, 3}) Add(job, "ada", 5'000, 7, 100);
    Pass(500);  // Past use is not held against her.
    Add(4, "bob", 30'000, 1);
    EXPECT_NEAR(Pass(1000)[4] / (1000.0 * count), 0.75, 0.03) << count;
  }
}

TEST_F(Sharing, ASmallJobTakesTheNextFreeWorker) {
  Add(1, "ada", 10'000);
  Pass(3600);
  Add(2, "bob", 3);
  EXPECT_EQ(Pass(6)[2], 6);
  Add(3, "ada", 3);
  EXPECT_EQ(Pass(6)[3], 6);
}

TEST_F(Sharing, PriorityRanksAUsersOwnJobs) {
  Add(1, "ada", 100);
  Add(2, "ada", 100, 2, 1);
  EXPECT_EQ(Pass(100)[2], 100);
  scheduler.AddJob(1, "ada", 2);
  EXPECT_EQ(Pass(100)[1], 100);
}

TEST_F(Sharing, WorkersStayWithTheDataThatTheyHavePrepared) {
  workers.resize(4);
  Add(1, "ada", 10'000, 3);
  Add(2, "bob", 10'000, 2);
  Pass(1000);
  EXPECT_LT(switches, 20);
}

TEST_F(Sharing, AUserGetsNoMoreWorkersThanAllowed) {
  workers.resize(5);
  scheduler.SetLimits("ada", 1, 2);
  Add(1, "ada", 1000);
  EXPECT_EQ(scheduler.Backlog(), 2);
  EXPECT_EQ(Pass(11)[1], 22);
  EXPECT_EQ(scheduler.Backlog(), 0);
}

TEST(Throttle, LimitsEachAccountsRateAndOpenCalls) {
  Throttle throttle;
  const auto admitted = [&](int second) {
    int count = 0;
    for (; throttle.Enter("ada", true, absl::FromUnixSeconds(second)).ok(); ++count)
      throttle.Leave("ada");
    return count;
  };
  EXPECT_EQ(admitted(1), kBurstCalls);
  EXPECT_EQ(admitted(2), kCallsPerSecond);
  for (int i = 0; i < kMaxOpenCalls; ++i) ASSERT_TRUE(throttle.Enter("bob", false).ok());
  EXPECT_FALSE(throttle.Enter("bob", false).ok());
}

class Slurm : public testing::Test {
 protected:
  absl::StatusOr<std::string> Pretend(const std::vector<std::string>& words) {
    std::string output;
    if (words[0] == "sbatch") states[std::to_string(++submitted)] = "PENDING";
    for (size_t i = 1; words[0] == "scancel" && i < words.size(); ++i) states.erase(words[i]);
    for (const auto& [id, state] : states) absl::StrAppend(&output, id, " ", state, "\n");
    ++calls;
    return output;
  }

  void Pass(int seconds, int64_t backlog) {
    for (const absl::Time end = now + absl::Seconds(seconds); now < end; now += kSlurmInterval) {
      pool.Adjust(backlog, arrivals, now).IgnoreError();
    }
  }

  std::map<std::string, std::string> states;
  int submitted = 0;
  int calls = 0;
  int64_t arrivals = 0;
  absl::Time now;
  SlurmPool pool{{"script", 3, "name", [this](const auto& words) { return Pretend(words); }}};
};

TEST_F(Slurm, FollowsTheBacklogWithinItsLimit) {
  Pass(600, 0);
  EXPECT_EQ(calls, 1);
  Pass(2, 50);
  Pass(60, 0);
  EXPECT_EQ(submitted, 0);
  Pass(60, 2);
  EXPECT_EQ(submitted, 2);
  states["1"] = "RUNNING";
  ++arrivals;
  Pass(60, 50);
  EXPECT_EQ(submitted, 3);
  Pass(60, 0);
  EXPECT_EQ(states, (std::map<std::string, std::string>{{"1", "RUNNING"}}));
}

TEST_F(Slurm, AJobWhoseNodeIsBootingIsAwaitedButNotCancelled) {
  Pass(10, 1);
  states["1"] = "CONFIGURING";
  Pass(60, 1);
  Pass(60, 0);
  EXPECT_EQ(states, (std::map<std::string, std::string>{{"1", "CONFIGURING"}}));
}

TEST_F(Slurm, BacksOffFromAScriptThatStartsNoWorker) {
  for (int i = 0; i < 1800; ++i) {
    Pass(2, 1);
    states.clear();
  }
  EXPECT_GT(submitted, 2);
  EXPECT_LT(submitted, 10);
}

}  // namespace
}  // namespace thaw::server
