#pragma once

#include "worker/io/image_file.h"

namespace thaw::io {

// Grey pages of one size, in strips or tiles, with any compression that libtiff knows.
absl::StatusOr<std::unique_ptr<const ImageFile>> OpenTiff(const FileHandle& file);

}  // namespace thaw::io
