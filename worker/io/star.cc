#include "worker/io/star.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "absl/strings/match.h"
#include "proto/status_macros.h"
#include "worker/io/limits.h"
#include "worker/io/text.h"

namespace thaw::io {
namespace {

// Bounds the search for repeated labels.
constexpr size_t kMostLabels = 2000;
constexpr size_t kMostTables = 1000000;

bool IsBlank(char c) { return static_cast<unsigned char>(c) <= ' '; }

bool SameIgnoringCase(std::string_view a, std::string_view b) {
  return absl::EqualsIgnoreCase({a.data(), a.size()}, {b.data(), b.size()});
}

// A quote or bracket closes only at the end of a word. Returns npos if it never does.
size_t FindClosing(std::string_view row, size_t start, char closing) {
  size_t end = row.find(closing, start + 1);
  while (end < row.size() - 1 && !IsBlank(row[end + 1])) end = row.find(closing, end + 1);
  return end;
}

// Whether a word may open a comment or a value that spans blanks.
bool NeedsCare(std::string_view word) {
  return word[0] == '#' || word[0] == '"' || word[0] == '\'' || word[0] == '[';
}

bool StartsBlock(std::string_view word) { return SameIgnoringCase(word.substr(0, 5), "data_"); }

bool NeedsQuotes(std::string_view value) {
  return value.empty() || std::string_view("_#'\";").find(value[0]) != std::string_view::npos ||
         std::ranges::any_of(value, IsBlank) || StartsBlock(value) ||
         SameIgnoringCase(value, "loop_") || (value.starts_with('[') && !value.ends_with(']'));
}

void AppendValue(std::string_view value, std::string& text) {
  if (!NeedsQuotes(value)) {
    text += value;
    return;
  }
  const char quote =
      FindClosing(absl::StrCat("\"", std::string(value), "x"), 0, '"') == std::string::npos ? '"'
                                                                                            : '\'';
  text.append(1, quote).append(value).append(1, quote);
  std::replace_if(
      text.end() - value.size() - 1, text.end(), [](char c) { return c == '\n' || c == '\r'; },
      ' ');
}

}  // namespace

void SplitStarRow(std::string_view row, std::vector<std::string_view>& values) {
  SplitWords(row, values);
  if (std::ranges::none_of(values, NeedsCare)) return;
  values.clear();
  std::string never_closed;  // Spares searching the rest of the row again.
  for (size_t start = 0; start < row.size(); ++start) {
    const char first = row[start];
    if (IsBlank(first)) continue;
    if (first == '#') return;
    const bool quoted = first == '"' || first == '\'';
    size_t end = std::string_view::npos;
    if ((quoted || first == '[') && never_closed.find(first) == std::string::npos) {
      end = FindClosing(row, start, quoted ? first : ']');
      if (end == std::string_view::npos) never_closed += first;
    }
    if (end != std::string_view::npos) {
      values.push_back(quoted ? row.substr(start + 1, end - start - 1)
                              : row.substr(start, end - start + 1));
    } else {
      for (end = start; end < row.size() && !IsBlank(row[end]);) ++end;
      values.emplace_back(row.data() + start, end - start);
    }
    start = end;
  }
}

std::optional<int> StarTable::Column(std::string_view label) const {
  const auto found = std::ranges::find_if(
      labels, [&](const std::string& own) { return SameIgnoringCase(own, label); });
  if (found == labels.end()) return std::nullopt;
  return found - labels.begin();
}

absl::StatusOr<StarFile> StarFile::Read(const FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(std::string text, ReadText(file));
  return Parse(file->name(), std::move(text), /*has_lines=*/true);
}

absl::StatusOr<StarFile> StarFile::Parse(const std::string& name, std::string text,
                                         bool has_lines) {
  StarFile star;
  star.name_ = name;
  star.has_lines_ = has_lines;
  star.text_ = std::make_shared<const std::string>(std::move(text));

  std::optional<std::string> block;
  StarTable* table = nullptr;
  std::vector<std::string_view> words;
  for (std::string_view rest = *star.text_; !rest.empty();) {
    const std::string_view line = TakeLine(rest);
    SplitStarRow(line, words);
    if (words.empty()) continue;
    const auto fault = [&](const auto&... cause) {
      return BadInput(star.name_, "line ", LineNumber(*star.text_, line), ": ", cause...);
    };
    const bool bare = words[0].data() == &*std::ranges::find_if_not(line, IsBlank);
    if (bare && words.size() == 1 && StartsBlock(words[0])) {
      block = words[0].substr(5);
      table = nullptr;
    } else if (!block) {
      continue;  // RELION, too, skips whatever precedes the first block.
    } else if (bare && SameIgnoringCase(words[0], "loop_")) {
      table = &star.tables_.emplace_back(StarTable{.block = *block});
    } else if (bare && words[0].starts_with('_')) {
      if (table == nullptr || (table->is_loop && !table->rows.empty())) {
        table = &star.tables_.emplace_back(StarTable{.block = *block, .is_loop = false});
        star.pair_rows_.push_back(std::make_shared<std::string>());
      }
      const std::string_view label = words[0].substr(1, words[0].find('#') - 1);
      if (table->Column(label)) return fault("the label ", Quoted(label), " appears twice");
      if (table->labels.size() == kMostLabels) return fault("over ", kMostLabels, " labels");
      table->labels.emplace_back(label);
      if (!table->is_loop) {
        std::string& row = *star.pair_rows_.back();
        AppendValue(words.size() > 1 ? words[1] : "", row.append(" "));
        table->rows = {row};
      }
    } else if (table == nullptr || !table->is_loop) {
      return fault(Quoted(line), " is outside any loop; is a loop_ line missing?");
    } else if (words.size() != table->labels.size()) {
      return fault("row ", table->rows.size() + 1, " has ", words.size(), " values for ",
                   table->labels.size(), " columns",
                   rest.empty() ? "; is the file cut short?" : "");
    } else if (table->rows.size() == kMostRows) {
      return fault("over ", kMostRows, " rows");
    } else {
      table->rows.push_back(line);
    }
    if (star.tables_.size() > kMostTables) return fault("over ", kMostTables, " tables");
  }
  if (!block) return BadInput(star.name_, "is not a STAR file: it has no data_ line");
  return star;
}

std::string StarFile::Locate(const StarTable& table, int64_t row) const {
  if (!table.is_loop) return absl::StrCat(name_, ": data_", table.block);
  if (!has_lines_) return absl::StrCat(name_, ": row ", row + 1);
  return absl::StrCat(name_, ": row ", row + 1, " (line ", LineNumber(*text_, table.rows[row]),
                      ")");
}

void StarRow::Add(std::string_view value) {
  AppendValue(value, text_);
  text_ += ' ';
}

void StarRow::Add(double value, int decimals) {
  std::array<char, 400> digits;
  text_.append(
      digits.data(),
      std::to_chars(digits.begin(), digits.end(), value, std::chars_format::fixed, decimals).ptr);
  text_ += ' ';
}

void StarWriter::BeginBlock(std::string_view block) {
  if (versioned_) text_ += "\n# version 30001\n";
  text_.append("\ndata_").append(block).append("\n\n");
}

void StarWriter::BeginLoop(std::string_view block, const std::vector<std::string>& labels) {
  BeginBlock(block);
  text_ += "loop_\n";
  for (size_t i = 0; i < labels.size(); ++i)
    absl::StrAppend(&text_, "_", labels[i], " #", i + 1, "\n");
}

void StarWriter::AddRow(std::span<const std::string_view> values) {
  for (const std::string_view value : values) StarRow(text_).Add(value);
  text_.back() = '\n';
}

void StarWriter::AddRows(int64_t count, absl::FunctionRef<void(int64_t, StarRow&)> fill) {
  constexpr int64_t kRowsPerPart = 4096;
#pragma omp parallel for ordered schedule(static, 1) if (count > kRowsPerPart)
  for (int64_t first = 0; first < count; first += kRowsPerPart) {
    std::string part;
    StarRow row(part);
    for (int64_t index = first; index < std::min(count, first + kRowsPerPart); ++index) {
      fill(index, row);
      part.back() = '\n';
    }
#pragma omp ordered
    text_ += part;
  }
}

void StarWriter::AddTable(const StarTable& table) {
  if (table.is_loop) {
    BeginLoop(table.block, table.labels);
    for (const std::string_view row : table.rows) text_.append(row).push_back('\n');
    return;
  }
  BeginBlock(table.block);
  std::vector<std::string_view> values;
  SplitStarRow(table.rows[0], values);
  for (size_t i = 0; i < values.size(); ++i) {
    absl::StrAppend(&text_, "_", table.labels[i], " ");
    AddRow({&values[i], 1});
  }
}

}  // namespace thaw::io
