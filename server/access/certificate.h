#pragma once

// The server's identity in TLS.

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace thaw::server {

// Profiles check the server's own certificate against this name, so that it holds by whatever
// address, alias or tunnel the server is reached. They trust no other certificate.
constexpr char kOwnServerName[] = "thaw-server";

struct Certificate {
  std::filesystem::path chain_file;
  std::filesystem::path key_file;
  std::string chain;  // These two in PEM.
  std::string key;
};

// kInvalidArgument unless the files are a certificate and its key.
absl::StatusOr<Certificate> ReadCertificate(const std::filesystem::path& chain_file,
                                            const std::filesystem::path& key_file);

// kInvalidArgument unless clients who call the server `host` would accept its name.
absl::Status CheckHost(const Certificate& certificate, const std::string& host);

// The file's certificates in PEM, and nothing else: they go into every profile.
absl::StatusOr<std::string> ReadAuthority(const std::filesystem::path& file);

// The self-signed one in `folder`, which is made if need be. For browsers, it also names `host`.
absl::StatusOr<Certificate> OwnCertificate(const std::filesystem::path& folder,
                                           const std::string& host);

}  // namespace thaw::server
