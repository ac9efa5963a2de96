#include "worker/io/text.h"

#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "proto/status_macros.h"
#include "worker/io/gzip.h"

namespace thaw::io {

absl::StatusOr<std::string> ReadText(const FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(const FileHandle plain, Unzipped(file));
  // Looking at the start first spares reading a stack of images that was given by mistake.
  THAW_ASSIGN_OR_RETURN(const std::string start, plain->ReadStart(1024));
  if (start.find('\0') != std::string::npos) {
    return BadInput(file->name(), "is not plain text (ASCII or UTF-8)");
  }
  THAW_ASSIGN_OR_RETURN(std::string text, plain->ReadAll());
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

std::string_view TakeLine(std::string_view& text) {
  size_t end = 0;
  while (end < text.size() && text[end] != '\n' && text[end] != '\r') ++end;
  const std::string_view line = text.substr(0, end);
  text.remove_prefix(end);
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

std::string_view Trimmed(std::string_view text) {
  const absl::string_view trimmed = absl::StripAsciiWhitespace({text.data(), text.size()});
  return {trimmed.data(), trimmed.size()};
}

int64_t LineNumber(std::string_view text, std::string_view part) {
  int64_t number = 0;
  for (; !text.empty() && text.data() <= part.data(); ++number) TakeLine(text);
  return number;
}

std::optional<double> ParseNumber(std::string_view word) {
  if (word.starts_with('+')) word.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
  if (error != std::errc() || end != word.end() || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::string Quoted(std::string_view word) {
  constexpr size_t kLongest = 60;
  return absl::StrCat("'", absl::CHexEscape(std::string(word.substr(0, kLongest))),
                      word.size() > kLongest ? "...'" : "'");
}

}  // namespace thaw::io
