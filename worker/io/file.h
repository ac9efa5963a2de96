#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace thaw::io {

// A read-only file. Stages receive these instead of paths. Thread-safe.
class File {
 public:
  virtual ~File() = default;

  // What the user calls it. For messages only: it may not be a path on this machine.
  const std::string& name() const { return name_; }
  int64_t size() const { return size_; }
  // Files with the same identity have the same bytes. Empty if nothing can be said.
  const std::string& identity() const { return identity_; }

  // Fills all of `out`. kInvalidArgument if the file ends first.
  virtual absl::Status ReadAt(int64_t offset, std::span<std::byte> out) const = 0;

  // Up to `limit` bytes from the start.
  absl::StatusOr<std::string> ReadStart(int64_t limit) const;
  absl::StatusOr<std::string> ReadAll() const { return ReadStart(size_); }

 protected:
  File(std::string name, int64_t size, std::string identity = "")
      : name_(std::move(name)), size_(size), identity_(std::move(identity)) {}

 private:
  std::string name_;
  int64_t size_;
  std::string identity_;
};

using FileHandle = std::shared_ptr<const File>;

// Takes ownership of `descriptor`, on failure too. It must be a regular file.
absl::StatusOr<FileHandle> FileFromDescriptor(std::string name, int descriptor);

FileHandle FileFromString(std::string name, std::string bytes);

// For the daemon, tests and benchmarks; stages never open paths. kNotFound if there is none.
absl::StatusOr<FileHandle> OpenFile(const std::string& path);

// The error for a fault in the user's file: "NAME: cause".
template <typename... Parts>
absl::Status BadInput(const std::string& name, const Parts&... cause) {
  return absl::InvalidArgumentError(absl::StrCat(name, ": ", cause...));
}

}  // namespace thaw::io
