#pragma once

// The private thaw-server of a job that runs here. The server in turn keeps the worker.

#include <sys/types.h>

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "proto/disk.h"
#include "proto/profile.h"
#include "proto/programs.pb.h"

namespace thaw::cli {

class EmbeddedServer {
 public:
  // Returns at once. Call it from the main thread: the server stops when that thread ends.
  // If `state` is empty, it keeps a temporary one.
  static absl::StatusOr<std::unique_ptr<EmbeddedServer>> Start(const std::filesystem::path& state,
                                                               const ClientOptions& client);
  ~EmbeddedServer() { Stop().IgnoreError(); }

  // Waits until the server listens.
  absl::StatusOr<Profile> AwaitProfile();

  // Returns once the server and its worker are gone, with the error to give if it had gone already.
  absl::Status Stop();

 private:
  EmbeddedServer(pid_t process, Descriptor output)
      : process_(process), output_(std::move(output)) {}

  pid_t process_;
  Descriptor output_;
};

}  // namespace thaw::cli
