#pragma once

// Files named by their SHA-256.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "proto/disk.h"

namespace thaw::server {

// Thread-safe. A blob is either absent or whole, also after a crash.
class BlobStore {
 public:
  // Discards what earlier uploads left unfinished.
  static absl::StatusOr<BlobStore> Open(const std::filesystem::path& folder);

  // Absolute.
  const std::filesystem::path& folder() const { return folder_; }

  bool Has(const std::string& sha256) const { return Size(sha256).ok(); }
  absl::StatusOr<int64_t> Size(const std::string& sha256) const;

  // Stores the bytes that `produce` gives. kDataLoss if they have another digest.
  absl::Status Put(const std::string& sha256,
                   const std::function<absl::Status(const ChunkSink&)>& produce) const;

  // At most kChunkBytes, all within the blob.
  absl::StatusOr<std::string> Read(const std::string& sha256, int64_t offset, int64_t size) const;

 private:
  explicit BlobStore(std::filesystem::path folder) : folder_(std::move(folder)) {}

  absl::StatusOr<std::filesystem::path> PathOf(const std::string& sha256) const;

  std::filesystem::path folder_;
};

}  // namespace thaw::server
