#include "worker/io/beads.h"

#include <cmath>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "worker/io/file.h"
#include "worker/io/text.h"

namespace thaw::io {
namespace {

// A heading is skipped only if it confirms the order of the columns.
bool IsHeading(const std::vector<absl::string_view>& words) {
  return words.size() == 5 && absl::StartsWithIgnoreCase(words[0], "x") &&
         absl::StartsWithIgnoreCase(words[1], "y") && absl::StartsWithIgnoreCase(words[2], "z") &&
         absl::StartsWithIgnoreCase(words[3], "r");
}

// A spreadsheet's error value, such as #DIV/0!, starts none: its bead must not vanish.
std::string_view WithoutComment(std::string_view line) {
  const size_t mark = line.find('#');
  if (mark == std::string_view::npos) return line;
  const std::string_view word = line.substr(mark, line.find_first_of(" \t,;\"", mark) - mark);
  const bool is_error =
      word == "#N/A" || word == "#NAME?" || (word.size() > 3 && word.back() == '!');
  return is_error ? line : line.substr(0, mark);
}

}  // namespace

absl::StatusOr<std::vector<Bead>> ParseBeads(const std::string& name, std::string_view text) {
  std::vector<Bead> beads;
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = WithoutComment(TakeLine(text));
    // Commas separate values only if nothing else does. Otherwise they may be decimal marks.
    const absl::string_view whole(line.data(), line.size());
    std::vector<absl::string_view> words =
        absl::StrSplit(whole, absl::ByAnyChar(" \t;\""), absl::SkipEmpty());
    if (words.size() == 1 || absl::StrContains(whole, ", ") || absl::StrContains(whole, "\",")) {
      words = absl::StrSplit(whole, absl::ByAnyChar(" \t,\""), absl::SkipEmpty());
    }
    if (words.empty() || (beads.empty() && IsHeading(words))) continue;

    const auto fault = [&](const auto&... cause) {
      return BadInput(name, beads.empty() ? "is neither a map, PDB, mmCIF nor a bead list: " : "",
                      "line ", number, ": ", cause...);
    };
    if (words.size() != 5) return fault(Quoted(line), " is not 'x y z radius weight'");
    std::array<float, 5> values{};
    for (int i = 0; i < 5; ++i) {
      const std::string_view word(words[i].data(), words[i].size());
      const std::optional<double> value = ParseNumber(word);
      if (!value) return fault(Quoted(word), " is not a number");
      if (std::abs(*value) > 1e9) return fault(Quoted(word), " is too large");
      values[i] = *value;
    }
    if (values[3] < 0 || values[3] > 1000) {
      return fault("the radius is ", values[3], " A, outside 0 to 1000");
    }
    beads.push_back({{values[0], values[1], values[2]}, values[3], values[4]});
  }
  if (beads.empty()) return BadInput(name, "is empty");
  return beads;
}

}  // namespace thaw::io
