#pragma once

// Binary numbers in either byte order.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>

namespace thaw::io {

static_assert(std::endian::native == std::endian::little);

// IEEE binary16.
struct Half {
  uint16_t bits;

  explicit operator float() const {
    const uint32_t shifted = (bits & 0x7FFFU) << 13;
    const float magnitude = (bits & 0x7C00U) == 0x7C00U
                                ? std::bit_cast<float>(shifted | 0x7F800000U)
                                : std::bit_cast<float>(shifted) * 0x1p112F;
    return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
  }

  // The nearest finite one.
  static Half Of(float value) {
    const auto shifted = std::bit_cast<uint32_t>(std::abs(value) * 0x1p-112F);
    const uint32_t magnitude = std::min((shifted + 0x1000U) >> 13, 0x7BFFU);
    return {static_cast<uint16_t>(magnitude | (std::bit_cast<uint32_t>(value) >> 16 & 0x8000U))};
  }
};

template <typename Stored>
Stored Load(const void* source, bool big_endian) {
  std::array<std::byte, sizeof(Stored)> bytes;
  std::memcpy(bytes.data(), source, bytes.size());
  if (big_endian) std::ranges::reverse(bytes);
  return std::bit_cast<Stored>(bytes);
}

template <typename Stored, typename Value>
void LoadAll(const char* source, bool big_endian, std::span<Value> out) {
  for (size_t i = 0; i < out.size(); ++i) {
    out[i] = static_cast<Value>(Load<Stored>(source + i * sizeof(Stored), big_endian));
  }
}

template <typename Value>
void AppendBytes(std::span<const Value> values, std::string& out) {
  out.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

}  // namespace thaw::io
