#include "proto/profile.h"

#include <sys/un.h>
#include <toml++/toml.h>

#include <algorithm>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "proto/disk.h"
#include "proto/status_macros.h"

namespace thaw {
namespace {

constexpr std::string_view kUnixPrefix = "unix:";

bool IsHost(const std::string& host) {
  if (host.size() > 2 && host.front() == '[' && host.back() == ']') {
    return host.find_first_not_of("0123456789abcdefABCDEF:.", 1) == host.size() - 1;
  }
  return !host.empty() && std::ranges::all_of(host, [](char character) {
    return absl::ascii_isalnum(character) || character == '.' || character == '-' ||
           character == '_';
  });
}

absl::StatusOr<Profile> ParseProfile(const std::string& text) {
  const auto refuse = [](const auto&... cause) {
    return absl::InvalidArgumentError(absl::StrCat(cause...));
  };
  toml::table table;
  try {
    table = toml::parse(text);
  } catch (const toml::parse_error& error) {
    return refuse("line ", error.source().begin.line, ": ", error.what());
  }
  Profile profile;
  const std::map<std::string, std::string*> fields = {{"address", &profile.address},
                                                      {"token", &profile.token},
                                                      {"certificate", &profile.certificate},
                                                      {"server_name", &profile.server_name}};
  for (const auto& [key, value] : table) {
    const std::string name(key.str());
    if (name == "mounts" && value.is_table()) continue;
    if (!fields.contains(name)) return refuse("a profile has no setting '", name, "'");
    if (!value.is_string()) return refuse("'", name, "' must be in quotes");
    *fields.at(name) = value.as_string()->get();
  }
  if (profile.address.empty() || profile.token.empty()) {
    return refuse("a profile needs an 'address' and a 'token'");
  }
  if (!std::ranges::all_of(profile.token, absl::ascii_isalnum)) {
    return refuse("the token must consist of letters and digits");
  }
  THAW_ASSIGN_OR_RETURN(const Address address, Address::Parse(profile.address));
  profile.address = address.ToString();
  if (const toml::table* mounts = table["mounts"].as_table()) {
    for (const auto& [here, value] : *mounts) {
      const std::string there = value.value_or(std::string());
      if (!here.str().starts_with('/') || !there.starts_with('/')) {
        return refuse("[mounts] takes full paths, as in \"/mnt/lab\" = \"/data/lab\"");
      }
      profile.mounts[std::string(here.str())] = there;
    }
  }
  return profile;
}

}  // namespace

absl::StatusOr<Profile> ReadProfile(const std::filesystem::path& path) {
  const absl::StatusOr<std::string> text = ReadWholeFile(path);
  if (!text.ok()) return absl::InvalidArgumentError(text.status().message());
  absl::StatusOr<Profile> profile = ParseProfile(*text);
  if (profile.ok()) return profile;
  return absl::InvalidArgumentError(absl::StrCat(path.string(), ": ", profile.status().message()));
}

std::string ProfileText(const Profile& profile) {
  toml::table table{{"address", profile.address}, {"token", profile.token}};
  if (!profile.certificate.empty()) table.insert("certificate", profile.certificate);
  if (!profile.server_name.empty()) table.insert("server_name", profile.server_name);
  if (!profile.mounts.empty()) {
    table.insert("mounts", toml::table());
    table["mounts"].as_table()->insert(profile.mounts.begin(), profile.mounts.end());
  }
  std::ostringstream text;
  text << table << "\n";
  return text.str();
}

absl::Status WriteProfile(const std::filesystem::path& path, const Profile& profile) {
  return WriteWholeFile(path, ProfileText(profile), 0600);
}

absl::StatusOr<Address> Address::Parse(const std::string& text) {
  if (text.starts_with(kUnixPrefix)) {
    std::error_code error;
    const std::string path =
        std::filesystem::absolute(text.substr(kUnixPrefix.size()), error).lexically_normal();
    if (!error && path.size() < sizeof(sockaddr_un::sun_path)) return Address{.socket = path};
    return absl::InvalidArgumentError(absl::StrCat("a socket's full path must have from 1 to ",
                                                   sizeof(sockaddr_un::sun_path) - 1,
                                                   " bytes, unlike '", path, "'"));
  }
  const size_t colon = text.rfind(':');
  uint32_t port = 0;
  if (colon == std::string::npos || !absl::SimpleAtoi(text.substr(colon + 1), &port) ||
      port > UINT16_MAX || !IsHost(text.substr(0, colon))) {
    return absl::InvalidArgumentError("'" + text + "' is neither HOST:PORT nor unix:PATH");
  }
  const std::string host = text.substr(0, colon);
  return Address{.host = host, .port = static_cast<int>(port)};
}

std::string Address::ToString() const {
  return socket.empty() ? absl::StrCat(host, ":", port) : std::string(kUnixPrefix) + socket;
}

std::string Address::ToGrpcTarget() const {
  // It is read as a URI.
  if (socket.empty()) return "dns:///" + ToString();
  return absl::StrReplaceAll(ToString(), {{"%", "%25"}, {"?", "%3F"}, {"#", "%23"}});
}

}  // namespace thaw
