#pragma once

// CIF syntax, read by gemmi. This header must stay within C++17: see CMakeLists.txt.

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace thaw::io {

// Values by lower-case tag, without quotes. An unknown or inapplicable one is empty.
using CifBlock = std::map<std::string, std::vector<std::string>>;

// kInvalidArgument names the line, but not the file.
absl::StatusOr<std::vector<CifBlock>> ParseCif(std::string_view text);

}  // namespace thaw::io
