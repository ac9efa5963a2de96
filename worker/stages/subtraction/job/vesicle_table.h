#pragma once

// vesicles.csv, and the lists that `--vesicles` takes.

#include <span>
#include <string>
#include <vector>

#include "worker/stages/subtraction/job/payloads.h"

namespace thaw::subtraction {

std::string EncodeVesicles(std::span<const micrographs::Entry> entries,
                           std::span<const Outcome> outcomes);

// The circles of each entry, or their outlines where the file has those. Rows for other micrographs
// are counted in `unmatched`.
struct VesicleList {
  std::vector<std::vector<Vesicle>> by_entry;
  int unmatched = 0;
};
absl::StatusOr<VesicleList> ReadVesicleList(const io::FileHandle& file,
                                            std::span<const micrographs::Entry> entries,
                                            bool with_outlines = false);

}  // namespace thaw::subtraction
