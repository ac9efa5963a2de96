#pragma once

// How to reach a server, and the file that says so.

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace thaw {

struct Profile {
  std::string address;
  std::string token;
  // In PEM: the server's own certificate, or its authority's. If empty, the system's are trusted.
  std::string certificate;
  // What the server's certificate must call it, if not the address's host.
  std::string server_name;
  // Folders of this machine that the server sees too, each with its path there.
  std::map<std::string, std::string> mounts;
};

// kInvalidArgument names the file and the fault.
absl::StatusOr<Profile> ReadProfile(const std::filesystem::path& path);

std::string ProfileText(const Profile& profile);
// Only its owner can read the file.
absl::Status WriteProfile(const std::filesystem::path& path, const Profile& profile);

struct Address {
  // From "HOST:PORT", "[IPV6]:PORT" or "unix:PATH". Otherwise kInvalidArgument.
  static absl::StatusOr<Address> Parse(const std::string& text);

  std::string socket;  // A full path, if it is a Unix socket's, which alone needs no TLS.
  std::string host;
  int port = 0;

  std::string ToString() const;
  std::string ToGrpcTarget() const;
};

// An IPv6 host has them only before a port.
inline std::string WithoutBrackets(const std::string& host) {
  return host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
}

}  // namespace thaw
