#include "worker/io/number_table.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "proto/status_macros.h"
#include "worker/io/text.h"

namespace thaw::io {
namespace {

using Cells = std::vector<absl::string_view>;

struct Line {
  absl::string_view text;
  int64_t number;
};

struct Dialect {
  char separator = ' ';
  bool decimal_comma = false;

  // Without quotes, padding or the empty cells at the end.
  Cells Split(absl::string_view line) const {
    Cells cells;
    while (!line.empty()) {
      if (separator == ' ') line = absl::StripLeadingAsciiWhitespace(line);
      const size_t closing_quote = line.substr(0, 1) == "\"" ? line.find('"', 1) : 0;
      const size_t end = std::min(line.find(separator, closing_quote), line.size());
      absl::string_view cell = absl::StripAsciiWhitespace(line.substr(0, end));
      if (absl::ConsumePrefix(&cell, "\"")) absl::ConsumeSuffix(&cell, "\"");
      cells.push_back(cell);
      line.remove_prefix(std::min(end + 1, line.size()));
    }
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
    return cells;
  }

  std::optional<double> Number(absl::string_view cell) const {
    double value = 0;
    if (absl::SimpleAtod(cell, &value)) return value;
    if (cell == "NA") return NAN;
    const std::string plain =
        absl::StrReplaceAll(cell, {{"−", "-"}, {",", decimal_comma ? "." : ","}});
    return absl::SimpleAtod(plain, &value) ? std::optional(value) : std::nullopt;
  }
};

// A spreadsheet's error value, such as #DIV/0!, is none.
bool IsComment(std::string_view line) {
  return line.starts_with('#') && (line.size() == 1 || !absl::ascii_isupper(line[1]));
}

// Without blank lines and comments.
std::vector<Line> LinesOf(std::string_view text) {
  std::vector<Line> lines;
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = TakeLine(text);
    const size_t start = line.find_first_not_of(" \t,;");
    if (start != line.npos && !IsComment(line.substr(start))) {
      lines.push_back({{line.data(), line.size()}, number});
    }
  }
  return lines;
}

// A title may hold any character, so the separator goes by most lines and the decimal mark by the
// later half.
Dialect DialectOf(std::span<const Line> lines) {
  const auto lines_with = [](char character, std::span<const Line> some) {
    return std::ranges::count_if(some, [&](const Line& line) {
      return absl::StrContains(absl::StripTrailingAsciiWhitespace(line.text), character);
    });
  };
  Dialect dialect{.decimal_comma = lines_with('.', lines.subspan(lines.size() / 2)) == 0};
  for (const char separator : {',', ';', '\t'}) {
    if (2 * lines_with(separator, lines) >= std::ssize(lines)) dialect.separator = separator;
  }
  return dialect;
}

bool IsWhole(absl::string_view cell) {
  return !cell.empty() && std::ranges::all_of(cell, absl::ascii_isdigit);
}

// pandas names columns 0, 1, 2 …, and people 1, 2, 3 …
bool CountsColumns(const Cells& cells) {
  if (cells.size() < 2) return false;
  const size_t first = IsWhole(cells[0]) ? 0 : 1;
  const int start = cells[first] == "0" ? 0 : 1;
  for (size_t i = first; i < cells.size(); ++i) {
    if (cells[i] != absl::StrCat(start + i - first)) return false;
  }
  return true;
}

// Such as (1.5), 1.5- or 1,202.5. Rows of these must not be passed over as a title.
bool IsSpelledNumber(absl::string_view cell) {
  return cell.find_first_not_of("0123456789()+-.,' \xC2\xA0") == absl::string_view::npos &&
         cell.find_first_of(".,") != absl::string_view::npos &&
         std::ranges::any_of(cell, absl::ascii_isdigit);
}

// The lines from the first row of numbers on.
std::span<const Line> Body(std::span<const Line> lines, const Dialect& dialect) {
  auto start = std::ranges::find_if(lines, [&](const Line& line) {
    const Cells cells = dialect.Split(line.text);
    const auto numbers = std::ranges::count_if(
        cells, [&](absl::string_view cell) { return dialect.Number(cell).has_value(); });
    return numbers > 0 && 2 * numbers >= std::ssize(cells);
  });
  for (; start != lines.begin() && start != lines.end(); --start) {
    const Cells above = dialect.Split(std::prev(start)->text);
    if (above.size() != dialect.Split(start->text).size() ||
        2 * std::ranges::count_if(above, IsSpelledNumber) < std::ssize(above))
      break;
  }
  lines = {start, lines.end()};
  if (lines.size() < 2 || !CountsColumns(dialect.Split(lines[0].text))) return lines;
  return std::ranges::all_of(dialect.Split(lines[1].text), IsWhole) ? lines : lines.subspan(1);
}

enum class Labels { kNone, kWords, kRisingNumbers };

Labels FirstColumn(std::span<const Line> lines, const Dialect& dialect) {
  bool words = true;
  bool rising = lines.size() > 2;
  double previous = -1;
  for (const Line& line : lines) {
    const Cells cells = dialect.Split(line.text);
    const absl::string_view cell = cells.empty() ? "" : cells[0];
    const std::optional<double> number = dialect.Number(cell);
    words = words && !number;
    rising = rising && IsWhole(cell) && number > previous;
    if (!words && !rising) return Labels::kNone;
    previous = number.value_or(0);
  }
  return words ? Labels::kWords : Labels::kRisingNumbers;
}

}  // namespace

absl::StatusOr<NumberTable> ReadNumberTable(const FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(const std::string text, ReadText(file));
  const std::vector<Line> lines = LinesOf(text);
  if (lines.empty()) return BadInput(file->name(), "is empty");
  const Dialect dialect = DialectOf(lines);
  const std::span<const Line> body = Body(lines, dialect);
  if (body.empty()) {
    const auto [last, number] = lines.back();
    return BadInput(file->name(), "holds no row of plain numbers; line ", number, " is ",
                    Quoted({last.data(), last.size()}));
  }

  const Labels labels = FirstColumn(body, dialect);
  const int64_t skipped = labels == Labels::kNone ? 0 : 1;
  NumberTable table{.numbered_rows = labels == Labels::kRisingNumbers};
  for (const Line& line : body) {
    const Cells cells = dialect.Split(line.text);
    const int64_t count = std::ssize(cells) - skipped;
    if (count <= 0) continue;
    if (table.lines.empty()) table.columns = count;
    for (int64_t column = skipped; column < std::ssize(cells); ++column) {
      const absl::string_view cell = cells[column];
      const std::optional<double> value = dialect.Number(cell);
      if (!value) {
        return BadInput(file->name(), "line ", line.number, ", column ", column + 1, ": ",
                        cell.empty() ? "an empty cell" : Quoted({cell.data(), cell.size()}),
                        " is not a number");
      }
      table.values.push_back(*value);
    }
    if (count != table.columns) {
      return BadInput(file->name(), "line ", line.number, " has ", count, " numbers, but line ",
                      table.lines[0], " has ", table.columns);
    }
    table.lines.push_back(line.number);
  }
  // A last column that has a name but no values would otherwise pass for a trailing separator.
  if (dialect.separator != ' ' && body.data() != lines.data()) {
    const Line& header = *std::prev(body.data());
    const int64_t named = std::ssize(dialect.Split(header.text)) - skipped;
    if (header.number + 1 == body[0].number && named > table.columns) {
      return BadInput(file->name(), "line ", header.number, " names ", named,
                      " columns, but the rows have ", table.columns, " numbers");
    }
  }
  return table;
}

absl::StatusOr<std::vector<NamedRow>> ReadAnyNamedRows(
    const FileHandle& file, const std::string& name_label,
    const std::vector<std::string>& number_labels) {
  THAW_ASSIGN_OR_RETURN(const std::string text, ReadText(file));
  const std::vector<Line> lines = LinesOf(text);
  Dialect dialect = DialectOf(lines);
  dialect.decimal_comma = dialect.separator != ',' || dialect.decimal_comma;  // Names hold dots.
  std::vector<std::string> labels = {name_label};
  labels.insert(labels.end(), number_labels.begin(), number_labels.end());
  std::vector<size_t> columns;
  size_t header_cells = 0;
  std::vector<NamedRow> rows;
  for (const Line& line : lines) {
    const Cells cells = dialect.Split(line.text);
    std::vector<size_t> found;
    for (const std::string& label : labels) {
      const auto cell = std::ranges::find_if(
          cells, [&](absl::string_view word) { return absl::EqualsIgnoreCase(word, label); });
      if (cell != cells.end()) found.push_back(cell - cells.begin());
    }
    if (found.size() == labels.size()) {  // Joined tables repeat their header.
      columns = found;
      header_cells = cells.size();
      continue;
    }
    if (columns.empty()) continue;
    if (cells.size() <= std::ranges::max(columns) || cells.size() > header_cells) {
      return BadInput(file->name(), "line ", line.number, " has ", cells.size(),
                      " cells, and the header ", header_cells);
    }
    NamedRow& row = rows.emplace_back(
        NamedRow{line.number, absl::StrReplaceAll(cells[columns[0]], {{"\"\"", "\""}})});
    for (size_t i = 1; i < columns.size(); ++i) {
      const absl::string_view cell = cells[columns[i]];
      row.numbers.push_back(dialect.Number(cell).value_or(NAN));
      if (std::isfinite(row.numbers.back())) continue;
      return BadInput(file->name(), "line ", line.number, ", ", labels[i], ": ",
                      Quoted({cell.data(), cell.size()}), " is not a number");
    }
  }
  return rows;
}

absl::StatusOr<std::vector<NamedRow>> ReadNamedRows(const FileHandle& file,
                                                    const std::string& name_label,
                                                    const std::vector<std::string>& number_labels) {
  absl::StatusOr<std::vector<NamedRow>> rows = ReadAnyNamedRows(file, name_label, number_labels);
  if (!rows.ok() || !rows->empty()) return rows;
  return BadInput(file->name(), "needs a header with the columns ", name_label, ", ",
                  absl::StrJoin(number_labels, ", "), ", and rows under it");
}

}  // namespace thaw::io
