#include "proto/wording.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace thaw {
namespace {

// The fewest letters to add, drop, change or swap with a neighbour.
size_t EditDistance(const std::string& from, const std::string& to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> above = row;
  for (size_t i = 1; i <= from.size(); ++i) {
    const std::vector<size_t> two_above = std::exchange(above, row);
    row[0] = i;
    for (size_t j = 1; j <= to.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (from[i - 1] != to[j - 1])});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return row.back();
}

std::string WithoutDashes(const std::string& word) {
  return absl::AsciiStrToLower(word.substr(std::min(word.find_first_not_of('-'), word.size())));
}

}  // namespace

std::string TimeText(double seconds) {
  if (seconds < 0.995) return absl::StrFormat("%.2f s", seconds);
  if (seconds < 9.95) return absl::StrFormat("%.1f s", seconds);
  if (seconds < 120) return absl::StrFormat("%.0f s", seconds);
  if (seconds < 7200) return absl::StrFormat("%.0f min", seconds / 60);
  return absl::StrFormat("%.1f h", seconds / 3600);
}

std::string BytesText(int64_t bytes) {
  return bytes < 999'500'000 ? absl::StrFormat("%.3g MB", bytes / 1e6)
                             : absl::StrFormat("%.1f GB", bytes / 1e9);
}

std::string Suggestion(const std::string& typed, std::span<const std::string> known) {
  constexpr size_t kShortestStem = 3;
  const std::string word = WithoutDashes(typed);
  const size_t most_edits = (word.size() + 1) / 3;
  std::string best;
  size_t fewest = most_edits + 1;
  for (const std::string& candidate : known) {
    const std::string bare = WithoutDashes(candidate);
    size_t edits = EditDistance(word, bare);
    // As "output" is to "out", or "pixel" to "pixel-size".
    if (std::min(word.size(), bare.size()) >= kShortestStem &&
        (word.starts_with(bare) || bare.starts_with(word))) {
      edits = std::min(edits, most_edits);
    }
    if (edits >= fewest) continue;
    fewest = edits;
    best = candidate;
  }
  return best.empty() ? "" : "; did you mean '" + best + "'?";
}

std::string Printable(const std::string& text) {
  std::string printable;
  for (const char character : text) {
    printable += absl::ascii_iscntrl(character) ? absl::StrFormat("\\x%02x", character)
                                                : std::string(1, character);
  }
  return printable;
}

}  // namespace thaw
