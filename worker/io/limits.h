#pragma once

// Limits that several readers share. All are far above real use; docs/formats.md lists them.

#include <cstdint>

#include "absl/status/status.h"
#include "worker/io/file.h"

namespace thaw::io {

inline constexpr int64_t kMostRows = 50'000'000;
inline constexpr int64_t kLargestTableBytes = int64_t{16} << 30;
inline constexpr int64_t kLargestUnzippedBytes = int64_t{4} << 30;
inline constexpr int64_t kMostAtoms = 50'000'000;
inline constexpr int kLargestImageSide = 32768;

// For a file that is about to be read whole.
inline absl::Status CheckFitsInMemory(const File& file) {
  if (file.size() <= kLargestTableBytes) return absl::OkStatus();
  return BadInput(file.name(), "is over the limit of ", kLargestTableBytes >> 30, " GiB");
}

}  // namespace thaw::io
