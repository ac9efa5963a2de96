#include "worker/io/npy.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "proto/status_macros.h"
#include "worker/io/limits.h"
#include "worker/io/numbers.h"
#include "worker/io/text.h"

namespace thaw::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMostAxes = 32;

// The text between `opening` and the next `closing`; empty without `opening`.
std::string Between(std::string_view text, std::string_view opening, char closing) {
  const size_t start = text.find(opening);
  if (start == std::string_view::npos) return "";
  text.remove_prefix(start + opening.size());
  return std::string(text.substr(0, text.find(closing)));
}

void ReverseIndexOrder(NpyArray& array) {
  std::vector<double> reordered(array.values.size());
  for (size_t source = 0; source < reordered.size(); ++source) {
    int64_t rest = source;
    int64_t target = 0;
    for (const int64_t length : array.shape) {
      target = target * length + rest % length;
      rest /= length;
    }
    reordered[target] = array.values[source];
  }
  array.values = std::move(reordered);
}

}  // namespace

std::optional<NumberType> NumberType::Parse(std::string_view code) {
  NumberType type{.big_endian = code.starts_with('>')};
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  if (code.size() != 2 || std::string_view("1248").find(code[1]) == code.npos) return std::nullopt;
  type.kind = code[0];
  type.bytes = code[1] - '0';
  const bool known =
      type.kind == 'f' ? type.bytes > 1 : std::string_view("iub").find(type.kind) != code.npos;
  return known ? std::optional(type) : std::nullopt;
}

uint64_t NumberType::Bits(const char* source) const {
  if (bytes == 8) return Load<uint64_t>(source, big_endian);
  if (bytes == 4) return Load<uint32_t>(source, big_endian);
  return bytes == 2 ? Load<uint16_t>(source, big_endian) : Load<uint8_t>(source, big_endian);
}

double NumberType::Value(const char* source) const {
  const uint64_t bits = Bits(source);
  const int unused = 64 - 8 * bytes;
  if (kind == 'i') return static_cast<int64_t>(bits << unused) >> unused;
  if (kind != 'f') return bits;
  if (bytes == 8) return std::bit_cast<double>(bits);
  if (bytes == 4) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  return static_cast<float>(Half{static_cast<uint16_t>(bits)});
}

absl::StatusOr<NpyArray> DecodeArray(const std::string& name, std::vector<int64_t> shape,
                                     const NumberType& type, bool first_index_fastest,
                                     std::string_view bytes) {
  if (shape.size() > kMostAxes ||
      std::ranges::any_of(shape, [](int64_t length) { return length < 0; })) {
    return BadInput(name, "an array's shape is damaged");
  }
  double count = 1;  // In floating point, since a damaged shape overflows any integer.
  for (const int64_t length : shape) count *= length;
  if (!(count * type.bytes <= bytes.size())) {
    return BadInput(name, "the file is cut short: it does not hold the ",
                    absl::StrJoin(shape, " x "), " values that its header promises");
  }
  NpyArray array{std::move(shape), std::vector<double>(count)};
  for (size_t i = 0; i < array.values.size(); ++i)
    array.values[i] = type.Value(&bytes[i * type.bytes]);
  if (first_index_fastest) ReverseIndexOrder(array);
  return array;
}

absl::StatusOr<NpyHeader> ReadNpyHeader(const File& file) {
  constexpr int64_t kLongestBytes = 1 << 20;
  THAW_ASSIGN_OR_RETURN(const std::string bytes, file.ReadStart(kLongestBytes));
  if (!bytes.starts_with(kMagic) || bytes.size() < 12) {
    return BadInput(file.name(), "is not a NumPy .npy file");
  }
  const size_t start = bytes[6] == 1 ? 10 : 12;
  const size_t length =
      start == 10 ? Load<uint16_t>(&bytes[8], false) : Load<uint32_t>(&bytes[8], false);
  NpyHeader header{.text = bytes.substr(start, length),
                   .data_offset = static_cast<int64_t>(start + length)};
  std::string bare = header.text;
  std::erase(bare, ' ');
  std::ranges::replace(bare, '"', '\'');
  if (header.text.size() < length || bare.find("'shape':(") == std::string::npos) {
    return BadInput(file.name(), "its .npy header is damaged or cut short");
  }
  header.type = Between(bare, "'descr':'", '\'');
  header.first_index_fastest = bare.find("'fortran_order':True") != std::string::npos;
  for (const auto word : absl::StrSplit(Between(bare, "'shape':(", ')'), ',', absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(word, &header.shape.emplace_back()) || header.shape.back() < 0) {
      return BadInput(file.name(), "its .npy header has a damaged shape");
    }
  }
  return header;
}

absl::StatusOr<NpyArray> ReadNpy(const File& file) {
  THAW_ASSIGN_OR_RETURN(const NpyHeader header, ReadNpyHeader(file));
  const std::optional<NumberType> type = NumberType::Parse(header.type);
  if (!type) {
    return BadInput(file.name(), "holds ", header.type.empty() ? "records" : Quoted(header.type),
                    " values; save it as float32 or float64");
  }
  THAW_RETURN_IF_ERROR(CheckFitsInMemory(file));
  THAW_ASSIGN_OR_RETURN(const std::string bytes, file.ReadAll());
  return DecodeArray(file.name(), header.shape, *type, header.first_index_fastest,
                     std::string_view(bytes).substr(header.data_offset));
}

std::string EncodeNpyHeader(const std::string& description, const std::vector<int64_t>& shape) {
  std::string header =
      absl::StrCat("{'descr': ", description, ", 'fortran_order': False, 'shape': (",
                   absl::StrJoin(shape, ", "), shape.size() == 1 ? "," : "", "), }");
  const bool is_long = header.size() > 65000;
  const size_t length_bytes = is_long ? 4 : 2;
  // The data start at a multiple of 64 bytes.
  header.append(63 - (header.size() + 8 + length_bytes) % 64, ' ').push_back('\n');
  std::string bytes(kMagic);
  bytes += {static_cast<char>(is_long ? 2 : 1), 0};
  for (size_t i = 0; i < length_bytes; ++i) bytes += static_cast<char>(header.size() >> 8 * i);
  return bytes + header;
}

std::string EncodeNpy(std::span<const double> values, const std::vector<int64_t>& shape) {
  std::string bytes = EncodeNpyHeader("'<f8'", shape);
  AppendBytes(values, bytes);
  return bytes;
}

}  // namespace thaw::io
