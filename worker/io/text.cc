#include "worker/io/text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "proto/status_macros.h"
#include "worker/io/gzip.h"
#include "worker/io/limits.h"

namespace thaw::io {
namespace {

// Bit i tells whether byte i, of up to 64, is above a space. Eight bytes are judged at a time.
uint64_t NonBlankBits(std::string_view block) {
  constexpr uint64_t kEachByte = 0x0101010101010101;
  std::array<uint64_t, 8> groups{};
  block.copy(reinterpret_cast<char*>(groups.data()), sizeof(groups));
  uint64_t bits = 0;
#pragma GCC unroll 8
  for (size_t i = 0; i < groups.size(); ++i) {
    const uint64_t high = (((groups[i] & 0x7F * kEachByte) + 0x5F * kEachByte) | groups[i]) >> 7;
    bits |= ((high & kEachByte) * 0x0102040810204080) >> 56 << 8 * i;
  }
  return bits;
}

}  // namespace

absl::StatusOr<std::string> ReadText(const FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(const FileHandle plain, Unzipped(file));
  // Looking at the start first spares reading a stack of images that was given by mistake.
  THAW_ASSIGN_OR_RETURN(const std::string start, plain->ReadStart(1024));
  if (start.find('\0') != std::string::npos) {
    return BadInput(file->name(), "is not plain text (ASCII or UTF-8)");
  }
  THAW_RETURN_IF_ERROR(CheckFitsInMemory(*plain));
  THAW_ASSIGN_OR_RETURN(std::string text, plain->ReadAll());
  text.erase(0, text.size() - WithoutByteOrderMark(text).size());
  return text;
}

std::string_view TakeLine(std::string_view& text) {
  // In windows, since the ending that a file does not use would be sought to the file's end.
  constexpr size_t kWindow = 512;
  size_t end = 0;
  for (size_t length = kWindow; length == kWindow; end += length) {
    std::string_view window = text.substr(end, kWindow);
    window = window.substr(0, window.find('\n'));
    length = std::min(window.find('\r'), window.size());
  }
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
  if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
  if (error != std::errc() || end != word.end() || !std::isfinite(value)) return std::nullopt;
  return value;
}

void SplitWords(std::string_view line, std::vector<std::string_view>& words) {
  constexpr size_t kBlock = 64;
  words.clear();
  const char* start = nullptr;  // Of the word that has begun.
  for (size_t offset = 0; offset <= line.size(); offset += kBlock) {
    const uint64_t inside = NonBlankBits(line.substr(offset, kBlock));
    for (uint64_t edges = inside ^ (inside << 1 | (start != nullptr)); edges != 0;
         edges &= edges - 1) {
      const char* edge = line.data() + offset + std::countr_zero(edges);
      if (start != nullptr) words.emplace_back(start, edge);
      start = start == nullptr ? edge : nullptr;
    }
  }
}

std::string Quoted(std::string_view word) {
  constexpr size_t kLongest = 60;
  return absl::StrCat("'", absl::CHexEscape(std::string(word.substr(0, kLongest))),
                      word.size() > kLongest ? "...'" : "'");
}

}  // namespace thaw::io
