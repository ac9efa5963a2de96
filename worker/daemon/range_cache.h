#pragma once

// Keeps what a worker has read from the server's store. It holds blocks rather than files, since a
// shard needs only its own part of a stack. They lie in one file that has no name, so nothing is
// left behind however the worker ends.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <list>
#include <map>
#include <span>
#include <string>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "proto/disk.h"

namespace thaw::daemon {

// Thread-safe. Once full, it drops the block that was used longest ago. If its file cannot be
// written, reads just go to the server.
class RangeCache {
 public:
  static constexpr int64_t kBlockBytes = 256 << 10;
  using Fetch = std::function<absl::Status(int64_t offset, int64_t size, const ChunkSink&)>;

  // It takes at most half of the folder's free space.
  RangeCache(std::filesystem::path folder, int64_t max_bytes)
      : folder_(std::move(folder)), capacity_(max_bytes / kBlockBytes) {}

  // The range must lie within the blob.
  absl::Status Read(const std::string& sha256, int64_t blob_size, int64_t offset,
                    std::span<std::byte> out, const Fetch& fetch);

  void Clear();

 private:
  using Key = std::pair<std::string, int64_t>;  // The digest and the block's number.
  struct Entry {
    Key key;
    int64_t slot;
  };

  bool Has(const Key& key);
  bool Load(const Key& key, int64_t skip, std::span<std::byte> out);
  void Keep(const Key& key, std::string_view bytes);
  void CreateFile() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::filesystem::path folder_;
  absl::Mutex mutex_;
  int64_t capacity_ ABSL_GUARDED_BY(mutex_);  // In blocks.
  Descriptor file_ ABSL_GUARDED_BY(mutex_);
  std::list<Entry> by_use_ ABSL_GUARDED_BY(mutex_);  // The stalest first.
  std::map<Key, std::list<Entry>::iterator> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace thaw::daemon
