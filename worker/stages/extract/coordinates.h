#pragma once

#include <span>
#include <vector>

#include "worker/io/micrograph_table.h"
#include "worker/stages/micrographs/intake.h"

namespace thaw {
class ExtractOptions;
}

namespace thaw::extract {

// The picks of --coordinates for each entry, on whole pixels and within it. Warns of those that
// name other micrographs or lie outside their own.
absl::StatusOr<std::vector<std::vector<io::Pick>>> ReadCoordinates(
    const ExtractOptions& options, std::span<const micrographs::Entry> entries,
    TaskContext& context);

}  // namespace thaw::extract
