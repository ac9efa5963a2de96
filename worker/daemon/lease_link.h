#pragma once

// The worker's way to the server's store. What a stage has prepared outlives its task, so readers
// keep this link rather than a lease's id.

#include <atomic>
#include <string>

#include "proto/connection.h"
#include "worker/daemon/range_cache.h"
#include "worker/io/file.h"

namespace thaw::daemon {

// Begin and ListInputs are for the time between tasks. The rest is thread-safe.
class LeaseLink {
 public:
  LeaseLink(const Connection& connection, RangeCache& cache)
      : connection_(connection), cache_(cache) {}

  void Begin(const std::string& lease);
  absl::StatusOr<api::InputList> ListInputs();

  // In the store itself, if this account has it on this machine; otherwise through the cache. The
  // link must outlive the handle.
  io::FileHandle Open(const std::string& name, const std::string& sha256, int64_t size) const;
  // Checked against its digest.
  absl::StatusOr<std::string> ReadAll(const api::Blob& blob) const;
  absl::Status Upload(const std::string& sha256, std::string_view bytes) const;

  // The server was out of reach during this lease, or has ended it. Whatever error the task then
  // gives is not its own.
  bool is_broken() const { return is_broken_; }

 private:
  class RemoteFile;

  absl::Status Note(absl::Status status) const;

  const Connection& connection_;
  RangeCache& cache_;
  std::string lease_;
  std::string store_folder_;
  mutable std::atomic<bool> is_broken_ = false;
};

}  // namespace thaw::daemon
