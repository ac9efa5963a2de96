#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "worker/io/file.h"

namespace thaw::io {

inline bool StartsLikeGzip(std::string_view start) { return start.starts_with("\x1F\x8B\x08"); }

// `file` itself or, if it is gzipped, its content in memory under the same name (up to 4 GiB).
absl::StatusOr<FileHandle> Unzipped(const FileHandle& file);

}  // namespace thaw::io
