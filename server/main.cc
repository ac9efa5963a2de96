// thaw-server.

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <cstdio>
#include <cstdlib>

#include "absl/cleanup/cleanup.h"
#include "proto/command_line.h"
#include "proto/digest.h"
#include "proto/process.h"
#include "proto/profile.h"
#include "proto/programs.pb.h"
#include "proto/status_macros.h"
#include "proto/version.h"
#include "server/api/endpoint.h"
#include "server/own_worker.h"

namespace thaw::server {
namespace {

namespace fs = std::filesystem;

// Long enough for the server of a thaw that was just killed to finish stopping.
constexpr absl::Duration kLockPatience = absl::Seconds(3);
constexpr int kIntakeThreads = 2;
constexpr char kSocketName[] = "socket";

// Only this account can enter it.
absl::StatusOr<fs::path> MakePrivateFolder() {
  std::error_code ignored;
  // $TMPDIR may be gone, or too long for a socket.
  for (const fs::path& parent : {fs::temp_directory_path(ignored), fs::path("/tmp")}) {
    std::string folder = parent / "thaw-XXXXXX";
    if (!parent.empty() && LocalAddress("unix:" + folder + "/" + kSocketName).ok() &&
        mkdtemp(folder.data()) != nullptr) {
      return folder;
    }
  }
  return DiskError("create a folder in", "/tmp");
}

// A token lasts until its file is deleted.
absl::StatusOr<std::string> TokenFor(const fs::path& profile) {
  if (!IsPresent(profile)) return RandomToken();
  THAW_ASSIGN_OR_RETURN(const Profile known, ReadProfile(profile));
  return known.token;
}

std::vector<std::string> WorkerArguments(const ServerOptions& options, const fs::path& profile) {
  std::vector<std::string> arguments = {"--profile=" + profile.string(), "--quiet"};
  if (!options.embedded()) arguments.emplace_back("--intake-only");
  if (options.has_threads() || !options.embedded()) {
    const int threads = options.has_threads() ? options.threads() : kIntakeThreads;
    arguments.push_back("--threads=" + std::to_string(threads));
  }
  return arguments;
}

// Until a signal says to stop. The profiles go into `profile_folder`.
absl::Status Serve(const ServerOptions& options, const std::string& address,
                   const fs::path& profile_folder, const sigset_t& signals) {
  const fs::path state = options.state();
  THAW_ASSIGN_OR_RETURN(const BlobStore store, BlobStore::Open(state / "blobs"));
  THAW_ASSIGN_OR_RETURN(const std::unique_ptr<Queue> queue,
                        Queue::Open(state / "queue.sqlite", store,
                                    {.embedded = options.embedded(), .source_hash = SourceHash()}));

  const fs::path admin_profile = profile_folder / "admin.toml";
  const fs::path worker_profile = profile_folder / "worker.toml";
  Tokens tokens;
  THAW_ASSIGN_OR_RETURN(tokens.admin, TokenFor(admin_profile));
  THAW_ASSIGN_OR_RETURN(tokens.worker, TokenFor(worker_profile));
  THAW_ASSIGN_OR_RETURN(const std::unique_ptr<Endpoint> endpoint,
                        Endpoint::Listen(address, tokens, *queue, store));
  THAW_RETURN_IF_ERROR(WriteProfile(worker_profile, {endpoint->address(), tokens.worker}));
  OwnWorker worker(WorkerArguments(options, worker_profile), *queue);
  THAW_RETURN_IF_ERROR(worker.KeepAlive());
  THAW_RETURN_IF_ERROR(WriteProfile(admin_profile, {endpoint->address(), tokens.admin}));

  spdlog::info("listening on {}", endpoint->address());
  // Tells whoever started the server that it is ready.
  std::puts(admin_profile.c_str());
  std::fflush(stdout);

  const timespec tick = absl::ToTimespec(kTickTime);
  while (true) {
    const int received = sigtimedwait(&signals, nullptr, &tick);
    if (received > 0 && received != SIGCHLD) return absl::OkStatus();
    THAW_RETURN_IF_ERROR(worker.KeepAlive());
    queue->Tick();
  }
}

absl::Status Run(int argc, char** argv) {
  ServerOptions options;
  THAW_ASSIGN_OR_RETURN(const auto* parsed, ParseCommandLine(argc, argv, options));
  if (parsed == nullptr) return absl::OkStatus();
  THAW_RETURN_IF_ERROR(LocalAddress(options.listen()).status());
  spdlog::set_default_logger(spdlog::stderr_color_mt("thaw-server"));
  spdlog::set_level(options.embedded() ? spdlog::level::err : spdlog::level::info);
  const sigset_t signals = options.embedded() ? BlockSignals({SIGTERM, SIGCHLD})
                                              : BlockSignals({SIGTERM, SIGCHLD, SIGINT});
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, the worker's fate would be lost.
  std::signal(SIGPIPE, SIG_IGN);

  // Uploads are their owners' business alone. An embedded server's state is as open as its results.
  if (!options.embedded()) umask(0077);
  const fs::path state = options.state();
  THAW_RETURN_IF_ERROR(MakeFolders(state));
  const absl::StatusOr<Descriptor> lock = LockFile(state / "server.lock", kLockPatience);
  if (absl::IsUnavailable(lock.status())) {
    return absl::UnavailableError("another server is using " + state.string());
  }
  THAW_RETURN_IF_ERROR(lock.status());
  if (!options.embedded()) return Serve(options, options.listen(), state, signals);

  THAW_ASSIGN_OR_RETURN(const fs::path folder, MakePrivateFolder());
  const absl::Cleanup remove_folder = [&] {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  };
  return Serve(options, "unix:" + (folder / kSocketName).string(), folder, signals);
}

}  // namespace
}  // namespace thaw::server

int main(int argc, char** argv) {
  return thaw::ExitStatus("thaw-server", thaw::server::Run(argc, argv));
}
