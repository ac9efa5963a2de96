#include "worker/io/cs.h"

#include <lz4.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <utility>

#include "absl/strings/str_join.h"
#include "proto/status_macros.h"
#include "worker/io/file_kind.h"
#include "worker/io/gzip.h"
#include "worker/io/limits.h"
#include "worker/io/numbers.h"
#include "worker/io/text.h"

namespace thaw::io {
namespace {

constexpr size_t kMostColumns = 2000;
constexpr int64_t kLargestValueBytes = 1 << 16;
constexpr std::string_view kContainerMagic = "\x95\x43SDAT";
constexpr char kHeapOffset = 'O';  // In the container, the kind of a text column.

// An item of the list that follows a key, in Python's or JSON's spelling: a text, or a list of
// texts and whole numbers at any depth.
struct Item {
  std::vector<std::string> texts;
  std::vector<int64_t> numbers;
};

std::vector<Item> ListAfter(std::string_view header, std::string_view key) {
  std::vector<Item> items;
  int depth = 0;
  for (size_t at = header.find('[', header.find(key)); at < header.size(); ++at) {
    const char c = header[at];
    const bool quote = c == '\'' || c == '"';
    if (depth == 1 && (quote || c == '[' || c == '(')) items.emplace_back();
    depth += (c == '[' || c == '(') - (c == ']' || c == ')');
    if (depth == 0) return items;
    if (quote) {
      const size_t end = std::min(header.find(c, at + 1), header.size());
      items.back().texts.emplace_back(header.substr(at + 1, end - at - 1));
      at = end;
    } else if (depth > 1 && c >= '0' && c <= '9') {
      int64_t& number = items.back().numbers.emplace_back(-1);
      at = std::from_chars(&header[at], header.end(), number).ptr - header.data() - 1;
    }
  }
  return {};
}

absl::Status Damaged(const CsTable& table) {
  return BadInput(table.name, "the cryoSPARC table is damaged or cut short");
}

absl::Status CheckSize(const CsTable& table, double row_bytes) {
  if (table.rows > kMostRows) return BadInput(table.name, "has over ", kMostRows, " rows");
  if (table.rows * row_bytes <= kLargestTableBytes) return absl::OkStatus();
  return BadInput(table.name, "unpacks to over ", kLargestTableBytes >> 30, " GiB");
}

// Returns the bytes of a row.
absl::StatusOr<int64_t> DescribeColumns(const std::vector<Item>& fields, CsTable& table) {
  if (fields.empty() || fields.size() > kMostColumns) return Damaged(table);
  int64_t row_bytes = 0;
  for (const auto& [texts, shape] : fields) {
    if (texts.size() != 2 || texts[1].size() < 2 || table.Find(texts[0]) != nullptr)
      return Damaged(table);
    const std::string& code = texts[1];
    std::optional<NumberType> type = NumberType::Parse(code);
    if (code == "|O") type = {kHeapOffset, 8};
    if (code[1] == 'S' || code[1] == 'c') {  // Complex numbers are only carried along.
      type = {code[1],
              static_cast<int>(std::clamp(ParseNumber(code.substr(2)).value_or(-1), -1.0, 1e6))};
    }
    double bytes = type ? type->bytes : -1;
    for (const int64_t length : shape) bytes *= length;
    if (!(bytes >= 0 && bytes <= kLargestValueBytes) || shape.size() > 3 ||
        std::ranges::any_of(
            shape, [](int64_t length) { return length < 1 || length > kLargestValueBytes; }) ||
        (!shape.empty() && type->kind == kHeapOffset)) {
      return BadInput(table.name, "the field ", Quoted(texts[0]), " has the unknown type ",
                      Quoted(code));
    }
    row_bytes += table.columns.emplace_back(CsColumn{texts[0], *type, shape}).row_bytes();
  }
  if (row_bytes == 0) return Damaged(table);
  THAW_RETURN_IF_ERROR(CheckSize(table, row_bytes));
  return row_bytes;
}

absl::Status ReadRecords(const File& file, CsTable& table) {
  THAW_ASSIGN_OR_RETURN(const NpyHeader header, ReadNpyHeader(file));
  if (header.shape.size() != 1) return Damaged(table);
  table.rows = header.shape[0];
  THAW_ASSIGN_OR_RETURN(const int64_t row_bytes,
                        DescribeColumns(ListAfter(header.text, "descr"), table));
  if (table.rows * row_bytes > file.size() - header.data_offset) return Damaged(table);
  for (CsColumn& column : table.columns) {
    if (column.type.kind == kHeapOffset)
      return BadInput(table.name, "holds pickled objects; save it with cryoSPARC's own tools");
    column.bytes.resize(table.rows * column.row_bytes());
  }
  const int64_t step = std::max<int64_t>(1, (1 << 18) / row_bytes);
  std::string records;
  for (int64_t first = 0; first < table.rows; first += step) {
    const int64_t count = std::min(step, table.rows - first);
    records.resize(count * row_bytes);
    THAW_RETURN_IF_ERROR(file.ReadAt(header.data_offset + first * row_bytes,
                                     std::as_writable_bytes(std::span(records))));
    const char* field = records.data();
    for (CsColumn& column : table.columns) {
      const int64_t width = column.row_bytes();
      for (int64_t i = 0; i < count; ++i)
        std::memcpy(&column.bytes[(first + i) * width], field + i * row_bytes, width);
      field += width;
    }
  }
  return absl::OkStatus();
}

absl::Status ResolveTexts(std::string_view heap, const CsTable& table, double& row_bytes,
                          CsColumn& column) {
  std::vector<std::string_view> texts(table.rows);
  size_t longest = 0;
  for (int64_t row = 0; row < table.rows; ++row) {
    if (column.Integer(row) >= heap.size()) return Damaged(table);
    const std::string_view rest = heap.substr(column.Integer(row), kLargestValueBytes);
    texts[row] = rest.substr(0, rest.find('\0'));
    longest = std::max(longest, texts[row].size());
  }
  THAW_RETURN_IF_ERROR(CheckSize(table, row_bytes += longest));
  column = CsColumn::OfTexts(column.name, texts);
  return absl::OkStatus();
}

// A JSON header and each column, all after their lengths; then the texts that columns point into.
absl::Status ReadContainer(std::string_view rest, CsTable& table) {
  const auto take_part = [&]() -> absl::StatusOr<std::string_view> {
    if (rest.size() < 4 || Load<uint32_t>(rest.data(), false) > rest.size() - 4)
      return Damaged(table);
    const std::string_view part = rest.substr(4, Load<uint32_t>(rest.data(), false));
    rest.remove_prefix(4 + part.size());
    return part;
  };
  THAW_ASSIGN_OR_RETURN(const std::string_view header, take_part());
  const size_t length = header.find_first_of("0123456789", header.find("\"length\""));
  if (length == header.npos ||
      std::from_chars(&header[length], header.end(), table.rows).ec != std::errc()) {
    return Damaged(table);
  }
  THAW_ASSIGN_OR_RETURN(double row_bytes, DescribeColumns(ListAfter(header, "\"dtype\""), table));
  const std::vector<Item> compressed = ListAfter(header, "\"compressed_fields\"");
  for (CsColumn& column : table.columns) {
    if (table.rows == 0) break;
    THAW_ASSIGN_OR_RETURN(const std::string_view part, take_part());
    const int64_t size = table.rows * column.row_bytes();
    if (std::ranges::none_of(compressed, [&](const Item& item) {
          return item.texts.size() == 1 && item.texts[0] == column.name;
        })) {
      if (part.size() != size) return Damaged(table);
      column.bytes = part;
      continue;
    }
    constexpr int64_t kHighestRatio = 255;  // Of LZ4.
    if (size > kHighestRatio * std::ssize(part) ||
        std::max(size, std::ssize(part)) > LZ4_MAX_INPUT_SIZE)
      return Damaged(table);
    column.bytes.resize(size);
    if (LZ4_decompress_safe(part.data(), column.bytes.data(), part.size(), size) != size)
      return Damaged(table);
  }
  for (CsColumn& column : table.columns) {
    if (column.type.kind == kHeapOffset)
      THAW_RETURN_IF_ERROR(ResolveTexts(rest, table, row_bytes, column));
  }
  return absl::OkStatus();
}

CsColumn Gather(const CsColumn& column, std::span<const int64_t> rows) {
  CsColumn gathered{column.name, column.type, column.shape};
  const int64_t width = column.row_bytes();
  gathered.bytes.reserve(rows.size() * width);
  for (const int64_t row : rows) gathered.bytes.append(column.bytes, row * width, width);
  return gathered;
}

}  // namespace

CsColumn CsColumn::OfNumbers(std::string name, std::string_view type,
                             std::span<const double> values, int count) {
  CsColumn column{std::move(name), *NumberType::Parse(type)};
  if (count > 1) column.shape = {count};
  const auto store = [&]<typename Stored>(Stored /*tag*/) {
    AppendBytes<Stored>(std::vector<Stored>(values.begin(), values.end()), column.bytes);
  };
  if (type == "<f4") store(float{});
  if (type == "<f8") store(double{});
  if (type == "<u4") store(uint32_t{});
  return column;
}

CsColumn CsColumn::OfTexts(std::string name, std::span<const std::string_view> texts) {
  size_t width = 1;
  for (const std::string_view text : texts) width = std::max(width, text.size() + 1);
  CsColumn column{
      std::move(name), {'S', static_cast<int>(width)}, {}, std::string(texts.size() * width, '\0')};
  for (size_t row = 0; row < texts.size(); ++row)
    texts[row].copy(&column.bytes[row * width], width);
  return column;
}

int64_t CsColumn::count() const {
  int64_t count = 1;
  for (const int64_t length : shape) count *= length;
  return count;
}

double CsColumn::Number(int64_t row, int index) const {
  if (is_text() || type.kind == 'c' || index >= count()) return NAN;
  return type.Value(&bytes[row * row_bytes() + index * type.bytes]);
}

std::string CsColumn::Text(int64_t row) const {
  const std::string_view own = std::string_view(bytes).substr(row * row_bytes(), row_bytes());
  if (is_text()) return std::string(own.substr(0, own.find('\0')));
  std::string text;
  std::array<char, 32> digits;
  const auto append = [&](auto value) {
    text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  };
  for (int i = 0; i < count(); ++i) {
    if (i > 0) text += ',';
    if (type.kind == 'u') {
      append(type.Bits(&own[i * type.bytes]));
    } else if (type.kind == 'i' && type.bytes == 8) {
      append(static_cast<int64_t>(type.Bits(&own[i * type.bytes])));
    } else if (type.kind == 'f' && type.bytes <= 4) {
      append(static_cast<float>(Number(row, i)));
    } else {
      append(Number(row, i));
    }
  }
  return shape.empty() ? text : "[" + text + "]";
}

const CsColumn* CsTable::Find(std::string_view column) const {
  const auto found = std::ranges::find(columns, column, &CsColumn::name);
  return found == columns.end() ? nullptr : &*found;
}

CsTable CsTable::Rows(std::span<const int64_t> numbers) const {
  CsTable part{name, std::ssize(numbers)};
  for (const CsColumn& column : columns) part.columns.push_back(Gather(column, numbers));
  return part;
}

absl::StatusOr<CsTable> ReadCs(const FileHandle& given) {
  THAW_ASSIGN_OR_RETURN(const FileKind kind, KindOf(given));
  if (kind != FileKind::kCryosparc) return WrongKind(given->name(), kind, "a cryoSPARC table");
  THAW_ASSIGN_OR_RETURN(const FileHandle file, Unzipped(given));
  THAW_RETURN_IF_ERROR(CheckFitsInMemory(*file));
  CsTable table{file->name()};
  THAW_ASSIGN_OR_RETURN(const std::string start, file->ReadStart(kContainerMagic.size()));
  if (start == kContainerMagic) {
    THAW_ASSIGN_OR_RETURN(const std::string bytes, file->ReadAll());
    THAW_RETURN_IF_ERROR(ReadContainer(std::string_view(bytes).substr(start.size()), table));
  } else {
    THAW_RETURN_IF_ERROR(ReadRecords(*file, table));
  }
  return table;
}

absl::Status JoinPassthrough(const CsTable& passthrough, CsTable& table) {
  for (const CsTable* one : {&std::as_const(table), &passthrough}) {
    const CsColumn* uid = one->Find("uid");
    if (uid == nullptr || (uid->type.kind != 'u' && uid->type.kind != 'i')) {
      return BadInput(one->name, "has no field uid, by which a passthrough file is joined");
    }
  }
  const CsColumn& offered = *passthrough.Find("uid");
  std::vector<std::pair<uint64_t, int64_t>> index(passthrough.rows);
  for (int64_t row = 0; row < passthrough.rows; ++row) index[row] = {offered.Integer(row), row};
  std::ranges::sort(index);

  const CsColumn& wanted = *table.Find("uid");
  std::vector<int64_t> rows(table.rows);
  for (int64_t row = 0; row < table.rows; ++row) {
    const auto matches = std::ranges::equal_range(index, wanted.Integer(row), {},
                                                  [](const auto& entry) { return entry.first; });
    if (matches.size() != 1) {
      return BadInput(table.name, "row ", row + 1, ": uid ", wanted.Integer(row),
                      matches.empty() ? " is not in " : " appears twice in ", passthrough.name,
                      "; is that the passthrough file of the same job and output?");
    }
    rows[row] = matches[0].second;
  }
  for (const CsColumn& column : passthrough.columns) {
    if (table.Find(column.name) == nullptr) table.columns.push_back(Gather(column, rows));
  }
  return absl::OkStatus();
}

std::string EncodeCs(const CsTable& table) {
  std::vector<std::string> fields;
  int64_t row_bytes = 0;
  for (const CsColumn& column : table.columns) {
    const NumberType& type = column.type;
    const char* order = column.is_text() || type.bytes == 1 ? "|" : type.big_endian ? ">" : "<";
    std::string name = column.name;  // It goes into a Python literal.
    std::ranges::replace_if(
        name, [](char c) { return c < ' ' || c > '~' || c == '\'' || c == '\\'; }, '_');
    fields.push_back(absl::StrCat(
        "('", name, "', '", order, std::string(1, type.kind), type.bytes, "'",
        column.shape.empty() ? "" : ", (" + absl::StrJoin(column.shape, ", ") + ",)", ")"));
    row_bytes += column.row_bytes();
  }
  std::string bytes = EncodeNpyHeader("[" + absl::StrJoin(fields, ", ") + "]", {table.rows});
  bytes.reserve(bytes.size() + table.rows * row_bytes);
  for (int64_t row = 0; row < table.rows; ++row) {
    for (const CsColumn& column : table.columns)
      bytes.append(column.bytes, row * column.row_bytes(), column.row_bytes());
  }
  return bytes;
}

}  // namespace thaw::io
