#pragma once

// Files are recognised by content, since suffixes are unreliable in this field.

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "worker/io/file.h"

namespace thaw::io {

// MRC files have no dependable signature, so that kind stands for any other binary file.
enum class FileKind { kText, kMrc, kTiff, kNumpy, kCryosparc, kPickle, kDcd, kXtc };

// Given a file's first kilobyte. Refuses by name the formats that users have at hand but that thaw
// does not read.
absl::StatusOr<FileKind> KindOfStart(const std::string& name, std::string_view start);

// Looks through gzip.
absl::StatusOr<FileKind> KindOf(const FileHandle& file);

// "NAME: is a Python pickle, not WANTED".
absl::Status WrongKind(const std::string& name, FileKind kind, const std::string& wanted);

}  // namespace thaw::io
