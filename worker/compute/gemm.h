#pragma once

#include <cstdint>

namespace thaw {

// product (rows × columns) = left (rows × depth) · right (depth × columns), all dense and
// row-major. Runs on the calling thread alone, so rounding does not depend on the core count.
void Multiply(int64_t rows, int64_t columns, int64_t depth, const float* left, const float* right,
              float* product);

}  // namespace thaw
