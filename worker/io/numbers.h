#pragma once

// Binary numbers in either byte order.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <span>
#include <string>

namespace thaw::io {

static_assert(std::endian::native == std::endian::little);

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
