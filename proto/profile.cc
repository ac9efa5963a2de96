#include "proto/profile.h"

#include <arpa/inet.h>
#include <sys/un.h>
#include <toml++/toml.h>

#include <algorithm>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "proto/disk.h"

namespace thaw {
namespace {

constexpr std::string_view kUnixPrefix = "unix:";

bool IsLoopback(const std::string& host) {
  in_addr number{};
  return host == "[::1]" || (inet_pton(AF_INET, host.c_str(), &number) == 1 &&
                             ntohl(number.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
}

absl::StatusOr<std::string> SocketAddress(const std::string& typed) {
  std::error_code error;
  const std::string path = std::filesystem::absolute(typed, error).lexically_normal();
  if (error || path.size() >= sizeof(sockaddr_un::sun_path)) {
    return absl::InvalidArgumentError(absl::StrCat("a socket's full path must have from 1 to ",
                                                   sizeof(sockaddr_un::sun_path) - 1,
                                                   " bytes, unlike '", path, "'"));
  }
  return std::string(kUnixPrefix) + path;
}

}  // namespace

absl::StatusOr<Profile> ReadProfile(const std::filesystem::path& path) {
  const auto refuse = [&](const auto&... cause) {
    return absl::InvalidArgumentError(absl::StrCat(path.string(), ": ", cause...));
  };
  const absl::StatusOr<std::string> text = ReadWholeFile(path);
  if (!text.ok()) return absl::InvalidArgumentError(text.status().message());
  toml::table table;
  try {
    table = toml::parse(*text);
  } catch (const toml::parse_error& error) {
    return refuse("line ", error.source().begin.line, ": ", error.what());
  }
  const auto address = table["address"].value<std::string>();
  const auto token = table["token"].value<std::string>();
  if (!address || !token) return refuse("a profile needs an 'address' and a 'token', in quotes");
  if (token->empty() || !std::all_of(token->begin(), token->end(), absl::ascii_isalnum)) {
    return refuse("the token must consist of letters and digits");
  }
  const absl::StatusOr<std::string> local = LocalAddress(*address);
  if (!local.ok()) return refuse(local.status().message());
  return Profile{*local, *token};
}

absl::Status WriteProfile(const std::filesystem::path& path, const Profile& profile) {
  std::ostringstream text;
  text << toml::table{{"address", profile.address}, {"token", profile.token}} << "\n";
  return WriteWholeFile(path, text.str(), 0600);
}

absl::StatusOr<std::string> LocalAddress(const std::string& address) {
  if (const auto path = SocketPath(address)) return SocketAddress(*path);
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon == std::string::npos || !absl::SimpleAtoi(address.substr(colon + 1), &port) ||
      port > UINT16_MAX) {
    return absl::InvalidArgumentError("'" + address + "' is neither HOST:PORT nor unix:PATH");
  }
  std::string host = address.substr(0, colon);
  if (host == "localhost") host = "127.0.0.1";
  if (IsLoopback(host)) return absl::StrCat(host, ":", port);
  return absl::InvalidArgumentError(
      "'" + address +
      "' is not a loopback address. Connections are not encrypted, so use 127.0.0.1:PORT, "
      "[::1]:PORT or unix:PATH, and an SSH tunnel from another machine");
}

std::optional<std::string> SocketPath(const std::string& address) {
  if (!address.starts_with(kUnixPrefix)) return std::nullopt;
  return address.substr(kUnixPrefix.size());
}

std::string GrpcTarget(const std::string& local_address) {
  // It is read as a URI.
  return absl::StrReplaceAll(local_address, {{"%", "%25"}, {"?", "%3F"}, {"#", "%23"}});
}

}  // namespace thaw
