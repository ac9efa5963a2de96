#pragma once

// What the readers of text formats share.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/file.h"

namespace thaw::io {

// The file's text, unzipped and without a byte-order mark. kInvalidArgument if it is binary.
absl::StatusOr<std::string> ReadText(const FileHandle& file);

inline std::string_view WithoutByteOrderMark(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

// Removes the first line from `text` and returns it without its ending: LF, CRLF or CR.
std::string_view TakeLine(std::string_view& text);

std::string_view Trimmed(std::string_view text);

// Replaces `words` with the parts of `line` between spaces and control characters.
void SplitWords(std::string_view line, std::vector<std::string_view>& words);

// The line, from 1, on which `part` starts. `part` must point into `text`.
int64_t LineNumber(std::string_view text, std::string_view part);

// A finite number that fills `word`, in any locale.
std::optional<double> ParseNumber(std::string_view word);

// A user's word, quoted and cut to a length that suits a message.
std::string Quoted(std::string_view word);

}  // namespace thaw::io
