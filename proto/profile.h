#pragma once

// How to reach a server, and the file that says so.

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace thaw {

struct Profile {
  std::string address;
  std::string token;
};

// kInvalidArgument names the file and the fault.
absl::StatusOr<Profile> ReadProfile(const std::filesystem::path& path);

// Only its owner can read the file.
absl::Status WriteProfile(const std::filesystem::path& path, const Profile& profile);

// The address as "127.0.0.1:PORT", "[::1]:PORT" or "unix:/PATH". Connections are not encrypted, so
// one that leaves this machine is refused with kInvalidArgument.
absl::StatusOr<std::string> LocalAddress(const std::string& address);

// The path, if the address is a Unix socket's.
std::optional<std::string> SocketPath(const std::string& address);

// The address as gRPC takes it.
std::string GrpcTarget(const std::string& local_address);

}  // namespace thaw
