#pragma once

// Small pieces of the programs' messages.

#include <cstdint>
#include <span>
#include <string>

namespace thaw {

// Such as "4.2 s" or "17 min".
std::string TimeText(double seconds);

// Such as "12.5 MB" or "3.0 GB".
std::string BytesText(int64_t bytes);

// "; did you mean 'WORD'?" with the one of `known` that `typed` resembles, or else nothing.
std::string Suggestion(const std::string& typed, std::span<const std::string> known);

// With control characters escaped, so that somebody's file name cannot forge a line of a log or
// steer a terminal.
std::string Printable(const std::string& text);

}  // namespace thaw
