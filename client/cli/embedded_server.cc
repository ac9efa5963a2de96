#include "client/cli/embedded_server.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "proto/process.h"
#include "proto/status_macros.h"

namespace thaw::cli {

absl::StatusOr<std::unique_ptr<EmbeddedServer>> EmbeddedServer::Start(
    const std::filesystem::path& state, std::optional<int> threads) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return DiskError("open a pipe to", "thaw-server");
  Descriptor reading(ends[0]);
  const Descriptor writing(ends[1]);
  std::vector<std::string> arguments = {"--embedded", "--state=" + state.string()};
  if (threads) arguments.push_back("--threads=" + std::to_string(*threads));
  THAW_ASSIGN_OR_RETURN(const pid_t process,
                        StartSibling("thaw-server", arguments, SIGTERM, writing.get()));
  return std::unique_ptr<EmbeddedServer>(new EmbeddedServer(process, std::move(reading)));
}

absl::StatusOr<Profile> EmbeddedServer::AwaitProfile() {
  std::string path;
  for (char next = 0; read(output_.get(), &next, 1) == 1; path += next) {
    if (next == '\n') return ReadProfile(path);
  }
  return absl::InternalError("the private server did not start: it " + Stop());
}

std::string EmbeddedServer::Stop() {
  if (process_ == 0) return "has stopped";
  kill(process_, SIGTERM);
  int wait_status = 0;
  waitpid(std::exchange(process_, 0), &wait_status, 0);
  return DescribeExit(wait_status);
}

}  // namespace thaw::cli
