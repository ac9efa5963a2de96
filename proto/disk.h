#pragma once

// Durable writes and locks, for the server's state and the client's results.

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace thaw {

// "cannot ACTION PATH: reason". By default the reason is errno. A full disk is kResourceExhausted.
absl::Status DiskError(const char* action, const std::filesystem::path& path);
absl::Status DiskError(const char* action, const std::filesystem::path& path,
                       std::error_code reason);

inline int64_t Nanoseconds(const timespec& time) {
  return time.tv_sec * int64_t{1'000'000'000} + time.tv_nsec;
}

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  // All of them. On failure, errno says why.
  bool Write(std::string_view bytes) const;

 private:
  int number_;
};

// A file that gets its name only when it is whole and on the disk, and otherwise vanishes.
class PendingFile {
 public:
  // `folder` must be on the file system of the final name. The umask applies to `mode`.
  static absl::StatusOr<PendingFile> Create(const std::filesystem::path& folder, int mode = 0666);
  PendingFile(PendingFile&&) = default;
  ~PendingFile();

  absl::Status Append(std::string_view bytes);
  absl::Status Commit(const std::filesystem::path& path);

 private:
  PendingFile(Descriptor descriptor, std::filesystem::path path)
      : descriptor_(std::move(descriptor)), path_(std::move(path)) {}

  Descriptor descriptor_;
  std::filesystem::path path_;
};

absl::Status WriteWholeFile(const std::filesystem::path& path, std::string_view bytes,
                            int mode = 0666);

using ChunkSink = std::function<absl::Status(std::string_view chunk)>;

// The most that is read or sent at once.
constexpr int64_t kChunkBytes = 1 << 20;

// From `offset` to the end, or for at most `size` bytes.
absl::Status ReadInChunks(const std::filesystem::path& path, const ChunkSink& sink,
                          int64_t offset = 0, int64_t size = INT64_MAX);
absl::StatusOr<std::string> ReadWholeFile(const std::filesystem::path& path);
absl::StatusOr<std::string> Sha256OfFile(const std::filesystem::path& path);

// Also true of a broken link.
bool IsPresent(const std::filesystem::path& path);

// By their names alone. A folder is within itself.
bool IsWithin(const std::filesystem::path& path, const std::filesystem::path& folder);

// Only this account can enter it. Its path is short enough for a socket to lie in it.
absl::StatusOr<std::filesystem::path> MakePrivateFolder();

absl::Status MakeFolders(const std::filesystem::path& path);
// Creates it, or deletes what it holds.
absl::Status MakeEmptyFolder(const std::filesystem::path& path);
// Makes the renames into it durable, where the file system can.
void SyncFolder(const std::filesystem::path& path);

// Held until the descriptor closes or the process dies. kUnavailable if another process still holds
// it after `patience`.
absl::StatusOr<Descriptor> LockFile(const std::filesystem::path& path, absl::Duration patience);

}  // namespace thaw
