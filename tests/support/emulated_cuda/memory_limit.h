#pragma once

#include <cstdint>

namespace thaw::emulation {

inline constexpr int64_t kDefaultMemoryBytes = int64_t{4} << 30;

// What each emulated GPU claims to have, and what it can in fact give.
void SetMemory(int64_t reported_bytes, int64_t real_bytes);

// Allocations beyond `bytes` fail without warning, as when another program shares the card.
class MemoryLimit {
 public:
  explicit MemoryLimit(int64_t bytes) { SetMemory(kDefaultMemoryBytes, bytes); }
  ~MemoryLimit() { SetMemory(kDefaultMemoryBytes, kDefaultMemoryBytes); }
};

}  // namespace thaw::emulation
