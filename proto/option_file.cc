#include "proto/option_file.h"

#include <glob.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "proto/disk.h"
#include "proto/patterns.h"
#include "proto/status_macros.h"
#include "proto/wording.h"

namespace thaw {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxOptionFileBytes = 16 << 20;

template <typename... Parts>
absl::Status Fault(const std::string& where, const Parts&... cause) {
  return absl::InvalidArgumentError(absl::StrCat(where, ": ", cause...));
}

absl::Status AddValue(const toml::node& node, Setting& setting) {
  if (node.is_string()) {
    setting.values.push_back(node.as_string()->get());
  } else if (node.is_integer()) {
    setting.values.push_back(absl::StrCat(node.as_integer()->get()));
  } else if (node.is_floating_point()) {
    setting.values.push_back(NumberText(node.as_floating_point()->get()));
  } else if (node.is_boolean()) {
    setting.values.emplace_back(node.as_boolean()->get() ? "true" : "false");
  } else {
    return Fault(setting.where, "'", setting.name,
                 "' must be a number, true, false, text in quotes, or a list of those");
  }
  return absl::OkStatus();
}

using Entry = std::pair<std::string, const toml::node*>;

// The library sorts them by name.
std::vector<Entry> InFileOrder(const toml::table& table) {
  std::vector<Entry> entries;
  for (const auto& [key, node] : table) entries.emplace_back(key.str(), &node);
  std::ranges::sort(entries, [](const Entry& left, const Entry& right) {
    return left.second->source().begin < right.second->source().begin;
  });
  return entries;
}

absl::Status AddSetting(const Entry& entry, const fs::path& path, std::vector<Setting>& settings) {
  const toml::node& node = *entry.second;
  Setting setting = {.name = FlagNameOf(entry.first),
                     .where = absl::StrCat(path.string(), ": line ", node.source().begin.line),
                     .folder = path.parent_path()};
  if (std::ranges::count(settings, setting.name, &Setting::name) > 0) {
    return Fault(setting.where, "'", setting.name, "' is given twice");
  }
  if (const toml::array* list = node.as_array()) {
    for (const toml::node& item : *list) THAW_RETURN_IF_ERROR(AddValue(item, setting));
  } else {
    THAW_RETURN_IF_ERROR(AddValue(node, setting));
  }
  settings.push_back(std::move(setting));
  return absl::OkStatus();
}

// What the shell would make of `value` in `folder`.
absl::StatusOr<std::vector<std::string>> PathsFor(std::string value, fs::path folder) {
  if (value.empty() || IsOnServer(value)) return std::vector{value};
  if (const char* home = std::getenv("HOME"); home != nullptr && value.starts_with("~/")) {
    folder = home;
    value.erase(0, 2);
  }
  if (!IsPattern(value) || IsPresent(folder / value)) return std::vector{(folder / value).string()};
  const fs::path plain_folder = absl::StrReplaceAll(
      folder.string(), {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}});
  glob_t found = {};
  glob((plain_folder / value).c_str(), GLOB_NOSORT, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  if (paths.empty()) {
    return absl::InvalidArgumentError("no file matches " + (folder / value).string());
  }
  SortNaturally(paths);
  return paths;
}

absl::Status SetFlag(const Flag& flag, const Setting& setting) {
  std::vector<std::string> texts;
  for (const std::string& value : setting.values) {
    if (!flag.IsPath()) {
      texts.push_back(value);
      continue;
    }
    THAW_ASSIGN_OR_RETURN(const std::vector<std::string> paths, PathsFor(value, setting.folder));
    texts.insert(texts.end(), paths.begin(), paths.end());
  }
  return flag.Set(texts);
}

}  // namespace

absl::StatusOr<OptionFile> ReadOptionFile(const fs::path& path) {
  std::string text;
  const absl::Status read = ReadInChunks(path, [&](std::string_view chunk) {
    text += chunk;
    return text.size() <= kMaxOptionFileBytes
               ? absl::OkStatus()
               : Fault(path, "it is too large for a file of options");
  });
  if (!read.ok()) return absl::InvalidArgumentError(read.message());
  toml::table root;
  try {
    root = toml::parse(text);
  } catch (const toml::parse_error& error) {
    return Fault(path, "line ", error.source().begin.line, ": ", error.what(),
                 "\nThe file must be TOML in UTF-8, with lines such as: particles = 'run.star'");
  }
  OptionFile file;
  for (const Entry& entry : InFileOrder(root)) {
    if (!entry.second->is_table()) {
      THAW_RETURN_IF_ERROR(AddSetting(entry, path, file.settings));
      continue;
    }
    OptionFile::Table& table = file.tables.emplace_back(entry.first);
    for (const Entry& inner : InFileOrder(*entry.second->as_table())) {
      THAW_RETURN_IF_ERROR(AddSetting(inner, path, table.settings));
    }
  }
  return file;
}

std::string FlagNameOf(const std::string& key) {
  return absl::StrReplaceAll(key.substr(key.starts_with("--") ? 2 : 0), {{"_", "-"}});
}

absl::Status ApplySetting(const Setting& setting, std::span<const Flag> flags) {
  std::vector<std::string> names;
  for (const Flag& flag : flags) {
    if (names.emplace_back(flag.name()) != setting.name) continue;
    const absl::Status status = SetFlag(flag, setting);
    if (!status.ok()) return Fault(setting.where, status.message());
  }
  if (std::ranges::count(names, setting.name) > 0) return absl::OkStatus();
  return Fault(setting.where, "unknown option '", setting.name, "'",
               Suggestion(setting.name, names));
}

}  // namespace thaw
