#include "server/queue/roster.h"

#include <algorithm>

namespace thaw::server {

bool GoesBy(const api::Worker& worker, const std::string& name) {
  const std::string& own = worker.name();
  return own == name || own.starts_with(name + ":") || own.starts_with(name + "/");
}

Member& Roster::Greet(const api::Worker& worker, absl::Time now) {
  const auto [entry, is_new] = members_.try_emplace(worker.id());
  if (is_new) {
    entry->second = {.worker = worker, .joined = now, .drained = IsDrained(worker)};
    arrivals_ += !worker.intake_only();
  }
  return entry->second;
}

void Roster::Grant(Member& member, Lease lease) {
  holders_[lease.id] = &member;
  member.lease = std::move(lease);
}

Lease Roster::Revoke(Member& member) {
  holders_.erase(member.lease->id);
  return *std::exchange(member.lease, std::nullopt);
}

absl::StatusOr<Member*> Roster::HolderOf(const std::string& lease) const {
  const auto found = holders_.find(lease);
  if (found == holders_.end()) return absl::AbortedError("the lease has ended");
  return found->second;
}

// Intake goes on, or draining the server's own host would stop every new job.
bool Roster::IsDrained(const api::Worker& worker) const {
  return !worker.intake_only() && std::ranges::any_of(drained_, [&](const std::string& name) {
    return GoesBy(worker, name);
  });
}

void Roster::SetDrained(const std::string& name, bool drained) {
  drained_.erase(name);
  if (drained) drained_.insert(name);
  for (auto& [id, member] : members_) member.drained = IsDrained(member.worker);
}

Need Roster::AbilityOf(const Member& member) const {
  if (member.worker.intake_only()) return kNeedsIntake;
  // A CPU would hold a GPU's task up for a hundred times as long as the wait for a GPU.
  const bool leaves_gpu_tasks =
      !member.worker.gpu() && std::ranges::any_of(members_, [](const auto& other) {
        return other.second.worker.gpu() && !other.second.drained;
      });
  return leaves_gpu_tasks ? kNeedsCpu : kNeedsGpu;
}

bool Roster::HasFullWorker() const {
  return std::ranges::any_of(members_, [](const auto& entry) {
    return !entry.second.worker.intake_only() && !entry.second.drained;
  });
}

}  // namespace thaw::server
