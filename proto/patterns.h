#pragma once

// Names that stand for files elsewhere, or for several files.

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace thaw {

constexpr std::string_view kServerPrefix = "server:";
constexpr std::string_view kJobPrefix = "job:";
constexpr std::string_view kStepPrefix = "step:";

inline bool IsOnServer(const std::string& name) {
  return name.starts_with(kServerPrefix) || name.starts_with(kJobPrefix) ||
         name.starts_with(kStepPrefix);
}

// As in the shell.
inline bool IsPattern(const std::string& name) {
  return name.find_first_of("*?[") != std::string::npos;
}

// A pattern's matches are often the nodes of a path, so 2 comes before 10.
inline void SortNaturally(std::vector<std::string>& names) {
  std::ranges::sort(names, [](const std::string& left, const std::string& right) {
    return strverscmp(left.c_str(), right.c_str()) < 0;
  });
}

}  // namespace thaw
