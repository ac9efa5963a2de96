#pragma once

// Files named by their SHA-256, in a folder for each owner. Owners share nothing, so a digest tells
// nobody what somebody else has.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "proto/disk.h"

namespace thaw::server {

struct BlobId {
  std::string owner;
  std::string sha256;
};

// Thread-safe. A blob is either absent or whole, also after a crash.
class BlobStore {
 public:
  // A temporary store need not survive a power cut.
  static absl::StatusOr<std::unique_ptr<BlobStore>> Open(const std::filesystem::path& folder,
                                                         bool is_temporary);

  // Absolute.
  std::filesystem::path FolderOf(const std::string& owner) const { return folder_ / owner; }

  bool Has(const BlobId& blob) const { return Size(blob).ok(); }
  absl::StatusOr<int64_t> Size(const BlobId& blob) const;
  // How much an unfinished upload has left.
  int64_t Received(const BlobId& blob) const;
  int64_t FreeBytes() const;

  // Stores the bytes that `produce` gives, from `offset` on. If it stops short of `size`, they are
  // kept for the next call. kDataLoss if the whole has another digest. kUnavailable if the offset
  // is out of date, or another call is writing this blob: ask again.
  absl::Status Put(const BlobId& blob, int64_t size, int64_t offset,
                   const std::function<absl::Status(const ChunkSink&)>& produce);

  // The range must lie within the blob.
  absl::Status Read(const BlobId& blob, int64_t offset, int64_t size, const ChunkSink& sink) const;
  absl::StatusOr<std::string> ReadAll(const BlobId& blob) const;

  // Quick: the space is freed only by EmptyTrash.
  void Discard(const BlobId& blob) const;
  void EmptyTrash() const;

  // Links every whole blob into a new store, or copies it if that is on another file system.
  absl::Status CopyTo(const std::filesystem::path& folder) const;

 private:
  BlobStore(std::filesystem::path folder, bool is_temporary)
      : folder_(std::move(folder)), is_temporary_(is_temporary) {}

  absl::StatusOr<std::filesystem::path> PathOf(const BlobId& blob) const;

  const std::filesystem::path folder_;
  const bool is_temporary_;
  absl::Mutex mutex_;
  std::set<std::filesystem::path> being_written_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace thaw::server
