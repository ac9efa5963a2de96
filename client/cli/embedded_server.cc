#include "client/cli/embedded_server.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "proto/process.h"
#include "proto/status_macros.h"

namespace thaw::cli {

absl::StatusOr<std::unique_ptr<EmbeddedServer>> EmbeddedServer::Start(
    const std::filesystem::path& state, const ClientOptions& client) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return DiskError("open a pipe to", "thaw-server");
  Descriptor reading(ends[0]);
  const Descriptor writing(ends[1]);
  std::vector<std::string> arguments = {"--embedded"};
  if (!state.empty()) arguments.push_back("--state=" + state.string());
  if (client.has_threads()) arguments.push_back("--threads=" + std::to_string(client.threads()));
  if (client.has_device()) arguments.push_back("--device=" + client.device());
  THAW_ASSIGN_OR_RETURN(const pid_t process,
                        StartSibling("thaw-server", arguments, SIGTERM, writing.get()));
  return std::unique_ptr<EmbeddedServer>(new EmbeddedServer(process, std::move(reading)));
}

absl::StatusOr<Profile> EmbeddedServer::AwaitProfile() {
  std::string path;
  for (char next = 0; read(output_.get(), &next, 1) == 1; path += next) {
    if (next == '\n') return ReadProfile(path);
  }
  return Stop();
}

absl::Status EmbeddedServer::Stop() {
  if (process_ == 0) return absl::InternalError("the private server has stopped");
  kill(process_, SIGTERM);
  int wait_status = 0;
  waitpid(std::exchange(process_, 0), &wait_status, 0);
  // It has said what is wrong with the options.
  if (WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == 2)
    return absl::InvalidArgumentError("");
  return absl::InternalError("the private server " + DescribeExit(wait_status) +
                             ". Repeat the command to resume");
}

}  // namespace thaw::cli
