#pragma once

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace thaw::io {

// A user's text as one cell, which a spreadsheet will neither split nor run as a formula.
inline std::string CsvText(std::string text) {
  if (text.find_first_of("=+-@\t\r") == 0) text = absl::StrCat("'", text);
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  return absl::StrCat("\"", absl::StrReplaceAll(text, {{"\"", "\"\""}}), "\"");
}

}  // namespace thaw::io
