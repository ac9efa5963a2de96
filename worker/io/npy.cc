#include "worker/io/npy.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "proto/status_macros.h"
#include "worker/io/numbers.h"
#include "worker/io/text.h"

namespace thaw::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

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

absl::StatusOr<NpyArray> ReadNpy(const File& file) {
  THAW_ASSIGN_OR_RETURN(const std::string bytes, file.ReadAll());
  if (!bytes.starts_with(kMagic) || bytes.size() < 12) {
    return BadInput(file.name(), "is not a NumPy .npy file");
  }
  const size_t data_offset = bytes[6] == 1 ? size_t{10} + Load<uint16_t>(&bytes[8], false)
                                           : size_t{12} + Load<uint32_t>(&bytes[8], false);
  std::string header = bytes.substr(0, data_offset);
  std::erase(header, ' ');
  std::ranges::replace(header, '"', '\'');
  if (data_offset > bytes.size() || header.find("'shape':(") == std::string::npos) {
    return BadInput(file.name(), "its .npy header is damaged or cut short");
  }
  const std::string type = Between(header, "'descr':'", '\'');
  const std::string kind = type.empty() ? "" : type.substr(1);
  if (kind != "f4" && kind != "f8" && kind != "i4" && kind != "i8") {
    return BadInput(file.name(), "holds ", type.empty() ? "records" : Quoted(type),
                    " values; save it as float32 or float64");
  }

  NpyArray array;
  double count = 1;  // In floating point, since a damaged shape overflows any integer.
  for (const auto word :
       absl::StrSplit(Between(header, "'shape':(", ')'), ',', absl::SkipEmpty())) {
    int64_t length = 0;
    if (!absl::SimpleAtoi(word, &length) || length < 0) {
      return BadInput(file.name(), "its .npy header has a damaged shape");
    }
    array.shape.push_back(length);
    count *= length;
  }
  if (!(count * (kind[1] - '0') <= bytes.size() - data_offset)) {
    return BadInput(file.name(), "the file is cut short: it does not hold the ",
                    absl::StrJoin(array.shape, " x "), " values that its header promises");
  }
  array.values.resize(count);
  const char* data = bytes.data() + data_offset;
  const bool big_endian = type[0] == '>';
  const std::span<double> out = array.values;
  if (kind == "f4") LoadAll<float>(data, big_endian, out);
  if (kind == "f8") LoadAll<double>(data, big_endian, out);
  if (kind == "i4") LoadAll<int32_t>(data, big_endian, out);
  if (kind == "i8") LoadAll<int64_t>(data, big_endian, out);
  if (header.find("'fortran_order':True") != std::string::npos) ReverseIndexOrder(array);
  return array;
}

std::string EncodeNpy(std::span<const double> values, const std::vector<int64_t>& shape) {
  std::string header =
      absl::StrCat("{'descr': '<f8', 'fortran_order': False, 'shape': (",
                   absl::StrJoin(shape, ", "), shape.size() == 1 ? "," : "", "), }");
  // The data start at a multiple of 64 bytes.
  header.append(63 - (header.size() + 10) % 64, ' ').push_back('\n');
  std::string bytes(kMagic);
  bytes += {1, 0, static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  bytes += header;
  AppendBytes(values, bytes);
  return bytes;
}

}  // namespace thaw::io
