#pragma once

// Options in TOML, for --options and for pipelines: a flag's name is a key.

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/flags.h"

namespace thaw {

struct Setting {
  std::string name;                 // As a flag has it, without the dashes in front.
  std::vector<std::string> values;  // As they would be typed.
  std::string where;                // For errors: such as "run.toml: line 3".
  std::filesystem::path folder;     // Where its relative paths start.
};

struct OptionFile {
  struct Table {
    std::string name;
    std::vector<Setting> settings;
  };
  std::vector<Setting> settings;  // Those before the first table.
  std::vector<Table> tables;      // In the file's order.
};

// kInvalidArgument names the file and the line.
absl::StatusOr<OptionFile> ReadOptionFile(const std::filesystem::path& path);

// From a key, which may have underscores, or dashes in front.
std::string FlagNameOf(const std::string& key);

// Sets each of the flags that has the setting's name. A pattern gives the files that match it.
// kInvalidArgument says where the setting is, and if no flag has the name, which may be meant.
absl::Status ApplySetting(const Setting& setting, std::span<const Flag> flags);

}  // namespace thaw
