#pragma once

// Files are recognised by content, since suffixes are unreliable in this field.

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "worker/io/file.h"

namespace thaw::io {

// Names a format that users have at hand but that thaw does not read, given a file's first bytes.
absl::Status RefuseForeignFormat(const std::string& name, std::string_view start);

// Tells an MRC file from text, after refusing foreign formats. `file` must not be gzipped.
absl::StatusOr<bool> IsBinary(const File& file);

}  // namespace thaw::io
