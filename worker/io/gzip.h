#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "worker/io/file.h"

namespace thaw::io {

inline bool StartsLikeGzip(std::string_view start) { return start.starts_with("\x1F\x8B\x08"); }

// `file` itself or, if it is gzipped, its content in memory under the same name (up to 4 GiB).
absl::StatusOr<FileHandle> Unzipped(const FileHandle& file);

// The content of a gzipped file, unzipped as it is read. To read backwards starts again from the
// beginning. Its true size is unknown, so size() is the limit of 4 GiB.
FileHandle Unzipping(const FileHandle& file);

// Up to `limit` bytes from the start of the content, whether or not the file is gzipped.
absl::StatusOr<std::string> ReadUnzippedStart(const FileHandle& file, int64_t limit);

}  // namespace thaw::io
