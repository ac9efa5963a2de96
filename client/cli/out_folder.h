#pragma once

// The folder named by --out.

#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "proto/disk.h"
#include "proto/service.pb.h"

namespace thaw::cli {

// Holds the folder's lock.
class OutFolder {
 public:
  // Creates it if need be. kInvalidArgument if that is impossible, or another thaw is using it.
  static absl::StatusOr<OutFolder> Open(const std::filesystem::path& path);

  // For the private server.
  std::filesystem::path state() const;

  // Writes the result's files where the user does not see them yet. A large one that the private
  // server has is moved out of its store instead, which saves the time and the room of a copy.
  absl::Status Stage(
      const api::JobResult& result,
      const std::function<absl::Status(const api::Blob&, const ChunkSink&)>& download) const;

  // Renames the staged files into place, summary.json last. Nothing is overwritten but this same
  // job's untouched files: other jobs' results, and any other file in the way, move to a new folder
  // previous/N, which is returned. If this job read another's result here (`inputs` has real
  // paths), it continues that job, whose files stay unless they are in the way.
  absl::StatusOr<std::filesystem::path> Publish(const api::JobResult& result,
                                                const std::set<std::string>& inputs) const;

 private:
  OutFolder(std::filesystem::path path, Descriptor lock, api::Manifest manifest)
      : path_(std::move(path)), lock_(std::move(lock)), manifest_(std::move(manifest)) {}

  std::filesystem::path staging() const { return state() / "staging"; }
  absl::StatusOr<std::filesystem::path> SetAside(const std::set<std::string>& names) const;

  std::filesystem::path path_;
  Descriptor lock_;
  api::Manifest manifest_;
};

}  // namespace thaw::cli
