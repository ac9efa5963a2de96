#pragma once

// NumPy's .npy format, for plain numeric arrays.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/file.h"

namespace thaw::io {

struct NpyArray {
  std::vector<int64_t> shape;
  std::vector<double> values;  // The last index runs fastest.
};

// Reads floats, integers and booleans, in either byte order and either index order.
absl::StatusOr<NpyArray> ReadNpy(const File& file);

// The bytes of a float64 file. The product of `shape` must be the number of values.
std::string EncodeNpy(std::span<const double> values, const std::vector<int64_t>& shape);

// The rest serves the formats that build on NumPy's.

struct NumberType {
  // From a code such as "<f4".
  static std::optional<NumberType> Parse(std::string_view code);

  uint64_t Bits(const char* source) const;
  double Value(const char* source) const;

  char kind = 'f';
  int bytes = 4;
  bool big_endian = false;
};

absl::StatusOr<NpyArray> DecodeArray(const std::string& name, std::vector<int64_t> shape,
                                     const NumberType& type, bool first_index_fastest,
                                     std::string_view bytes);

struct NpyHeader {
  std::string text;  // A Python dictionary.
  std::string type;  // Empty for records.
  std::vector<int64_t> shape;
  bool first_index_fastest = false;
  int64_t data_offset = 0;
};

absl::StatusOr<NpyHeader> ReadNpyHeader(const File& file);
std::string EncodeNpyHeader(const std::string& description, const std::vector<int64_t>& shape);

}  // namespace thaw::io
