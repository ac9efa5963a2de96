#pragma once

// The workers that are connected, and their leases. None of it is stored: after a restart workers
// come again, and their tasks are simply ready.

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/service.pb.h"
#include "server/queue/scheduler.h"

namespace thaw::server {

struct Lease {
  // Random, and void once the lease has ended, which fences off a worker that was given up for
  // lost.
  std::string id;
  ReadyTask task;
  std::string owner;
  std::string fingerprint;
  std::string key;
  std::string kind;
  std::string stage;
  double planned_units;
  api::TaskProgress progress;
  std::set<std::string> blobs;  // Those that it may read besides the job's inputs.
  absl::Time started;
  absl::Time charged;  // Up to when the scheduler knows of its time.
  // For a dry run: when the task was first seen under way, and how far it was.
  bool is_trial = false;
  absl::Time first_seen;
  double first_done = 0;
};

struct Member {
  api::Worker worker;
  absl::Time joined;
  absl::Duration last_heard;  // In the server's uptime.
  bool drained = false;
  int64_t tasks_done = 0;
  std::optional<Lease> lease;
};

// Whether `name` is the worker's, or that of its process or its host.
bool GoesBy(const api::Worker& worker, const std::string& name);

// Not thread-safe.
class Roster {
 public:
  // By the worker's id.
  std::map<std::string, Member>& members() { return members_; }
  int64_t arrivals() const { return arrivals_; }

  Member& Greet(const api::Worker& worker, absl::Time now);

  void Grant(Member& member, Lease lease);
  Lease Revoke(Member& member);
  // kAborted if the lease has ended.
  absl::StatusOr<Member*> HolderOf(const std::string& lease) const;

  void SetDrained(const std::string& name, bool drained);

  // The most demanding tasks that this worker should be given.
  Need AbilityOf(const Member& member) const;
  bool HasFullWorker() const;

 private:
  bool IsDrained(const api::Worker& worker) const;

  std::map<std::string, Member> members_;
  std::map<std::string, Member*> holders_;  // By lease.
  std::set<std::string> drained_;
  int64_t arrivals_ = 0;
};

}  // namespace thaw::server
