#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <new>
#include <vector>

namespace thaw {

// Aligns to cache lines, and large arrays to huge pages: scattered reads of a Fourier grid would
// otherwise miss the TLB on every sample.
template <class T>
struct AlignedAllocator {
  using value_type = T;
  static constexpr size_t kHugePageBytes = size_t{2} << 20;

  AlignedAllocator() = default;
  template <class U>
  explicit AlignedAllocator(const AlignedAllocator<U>& /*other*/) {}

  T* allocate(size_t count) {
    void* memory = ::operator new(count * sizeof(T), Alignment(count));
    if (count * sizeof(T) >= kHugePageBytes) madvise(memory, count * sizeof(T), MADV_HUGEPAGE);
    return static_cast<T*>(memory);
  }
  void deallocate(T* memory, size_t count) { ::operator delete(memory, Alignment(count)); }
  bool operator==(const AlignedAllocator&) const = default;

 private:
  static std::align_val_t Alignment(size_t count) {
    return std::align_val_t{count * sizeof(T) >= kHugePageBytes ? kHugePageBytes : 64};
  }
};

template <class T>
using AlignedVector = std::vector<T, AlignedAllocator<T>>;

}  // namespace thaw
