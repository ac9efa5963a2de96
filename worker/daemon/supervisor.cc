#include "worker/daemon/supervisor.h"

#include <malloc.h>
#include <omp.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <list>

#include "absl/time/clock.h"
#include "proto/digest.h"
#include "proto/log.h"
#include "proto/process.h"
#include "proto/version.h"
#include "worker/daemon/shared_memory.h"
#include "worker/daemon/task_loop.h"
#include "worker/parity/self_test.h"

namespace thaw::daemon {
namespace {

// How long a running task waits for a server that it has lost.
constexpr absl::Duration kServerPatience = absl::Minutes(1);

// What a device's process last said of itself. An exit status would not do: libraries call exit.
enum class Phase { kStarting, kWorking, kAfresh, kIdle, kUnfit, kRefused };

struct Post {
  DeviceChoice device;
  api::Worker self;
  SharedMemory<std::atomic<Phase>> phase;
  pid_t process = 0;  // 0 once it has ended for good.
};

// Those that stop the worker: an interrupt only if whoever started it has not taken that over.
sigset_t BlockStopSignals() {
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  struct sigaction interrupt = {};
  sigaction(SIGINT, nullptr, &interrupt);
  const bool is_ours = !sigismember(&blocked, SIGINT) && interrupt.sa_handler != SIG_IGN;
  return is_ours ? BlockSignals({SIGCHLD, SIGTERM, kStopWithServer, SIGINT})
                 : BlockSignals({SIGCHLD, SIGTERM, kStopWithServer});
}

class Supervisor {
 public:
  Supervisor(const WorkerOptions& options, const Profile& profile, const Registry& registry)
      : options_(options), profile_(profile), registry_(registry) {}

  absl::Status Run(std::span<const DeviceChoice> devices) {
    std::signal(SIGCHLD, SIG_DFL);
    const sigset_t signals = BlockStopSignals();
    for (const DeviceChoice device : devices) Add(device, devices.size());
    int signal = SIGCHLD;
    while (signal == SIGCHLD && std::ranges::any_of(posts_, &Post::process)) {
      sigwait(&signals, &signal);
      if (signal != SIGCHLD) break;
      for (Post& post : posts_) Reap(post);
      if (!options_.has_device() && posts_.back().device && Count(Phase::kUnfit) == posts_.size()) {
        LogError("no GPU can be used, so the CPU takes the work");
        Add(std::nullopt, 1);
      }
    }
    Leave(/*tell_server=*/signal != kStopWithServer);
    if (Count(Phase::kRefused) > 0) return absl::AbortedError("the server has refused this worker");
    if (Count(Phase::kUnfit) == posts_.size()) return absl::InternalError("no device can be used");
    return absl::OkStatus();
  }

 private:
  size_t Count(Phase phase) const {
    return std::ranges::count_if(
        posts_, [&](const Post& post) { return post.process == 0 && *post.phase == phase; });
  }

  void Add(DeviceChoice device, int sharers) {
    Post& post = posts_.emplace_back();
    post.device = device;
    post.self.set_id(RandomToken());
    post.self.set_name(WorkerName(getpid()) + (device ? "/" + std::to_string(*device) : ""));
    post.self.set_source_hash(SourceHash());
    post.self.set_intake_only(options_.intake_only());
    post.self.set_gpu(device.has_value());
    const int threads = options_.has_threads() ? options_.threads() : omp_get_max_threads();
    post.self.set_threads(std::max(1, threads / sharers));
    Start(post, "");
  }

  void Start(Post& post, const std::string& fate) {
    *post.phase = Phase::kStarting;
    const pid_t parent = getpid();
    while ((post.process = fork()) < 0) absl::SleepFor(absl::Seconds(1));
    if (post.process > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() == parent) *post.phase = Serve(post, fate);
    _exit(0);
  }

  // In the device's process.
  Phase Serve(Post& post, const std::string& fate) const {
    // Tasks allocate the same large buffers again and again, and the kernel would zero each anew.
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
    omp_set_num_threads(post.self.threads());
    const absl::StatusOr<const Device*> device = OpenDevice(post.device);
    if (const absl::Status fit = device.ok() ? VerifyDevice(**device) : device.status();
        !fit.ok()) {
      LogError(absl::StrCat("GPU ", post.device.value_or(0), " takes no work: ", fit.message()));
      return Phase::kUnfit;
    }
    post.self.set_device((*device)->name());
    LogInfo(absl::StrCat(post.self.name(), " works for ", profile_.address, " with the device ",
                         post.self.device(), " and ", post.self.threads(), " threads"));
    const Connection connection(profile_, kServerPatience);
    RangeCache cache(options_.cache(), static_cast<int64_t>(options_.cache_gb() * 1e9));
    *post.phase = Phase::kWorking;
    const absl::Status status =
        RunTasks({connection, registry_, **device, cache, post.self, fate,
                  options_.has_idle_exit_seconds() ? absl::Seconds(options_.idle_exit_seconds())
                                                   : absl::InfiniteDuration(),
                  [&] {
                    *post.phase = Phase::kAfresh;
                    _exit(0);
                  }});
    if (!status.ok()) {
      LogError(std::string(status.message()));
      return Phase::kRefused;
    }
    LogInfo(post.self.name() + " leaves, having been idle");
    connection.Leave(post.self).IgnoreError();
    return Phase::kIdle;
  }

  void Reap(Post& post) {
    int wait_status = 0;
    if (post.process == 0 || waitpid(post.process, &wait_status, WNOHANG) == 0) return;
    post.process = 0;
    const Phase phase = *post.phase;
    const std::string fate = DescribeExit(wait_status);
    const bool was_killed = WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGKILL;
    if (phase == Phase::kAfresh) {
      Start(post, "");
    } else if (phase == Phase::kWorking || (phase == Phase::kStarting && was_killed)) {
      LogWarning(absl::StrCat(post.self.name(), " ", fate, "; it starts again"));
      absl::SleepFor(absl::Milliseconds(20));  // In case it never stops dying.
      Start(post, fate);
    } else if (phase == Phase::kStarting) {
      LogError(absl::StrCat(post.self.name(), " takes no work: its self-test ", fate));
      *post.phase = Phase::kUnfit;
    }
  }

  void Leave(bool tell_server) {
    std::optional<Connection> connection;
    for (const Post& post : posts_) {
      if (post.process != 0) kill(post.process, SIGKILL);
    }
    for (const Post& post : posts_) {
      if (post.process == 0 || !tell_server) continue;
      if (!connection) connection.emplace(profile_);
      connection->Leave(post.self).IgnoreError();
    }
    for (const Post& post : posts_) {
      if (post.process != 0) waitpid(post.process, nullptr, 0);
    }
  }

  const WorkerOptions& options_;
  const Profile& profile_;
  const Registry& registry_;
  std::list<Post> posts_;
};

}  // namespace

absl::Status Supervise(const WorkerOptions& options, const Profile& profile,
                       const Registry& registry, std::span<const DeviceChoice> devices) {
  return Supervisor(options, profile, registry).Run(devices);
}

}  // namespace thaw::daemon
