#pragma once

// NumPy's .npy format, for plain numeric arrays.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/file.h"

namespace thaw::io {

struct NpyArray {
  std::vector<int64_t> shape;
  std::vector<double> values;  // The last index runs fastest.
};

// Reads float32, float64, int32 and int64, in either byte order and either index order.
absl::StatusOr<NpyArray> ReadNpy(const File& file);

// The bytes of a float64 file. The product of `shape` must be the number of values.
std::string EncodeNpy(std::span<const double> values, const std::vector<int64_t>& shape);

}  // namespace thaw::io
