#pragma once

// The maps that a job compares, and how they are read.

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/landscape_index.h"
#include "worker/io/mrc.h"
#include "worker/stages/domains/clean.h"
#include "worker/stages/pack.h"
#include "worker/stages/stage.h"

namespace thaw {
class DomainTransferOptions;
}

namespace thaw::domains {

struct MapEntry {
  std::string name;       // Unique, and fit for a result's path.
  std::string file;       // As the options name it: the map, or the landscape that refers to it,
  std::string reference;  // in which case this is its name there.
};
THAW_FIELDS(MapEntry, name, file, reference)

// A path's frames come after the maps that are compared with one another.
struct MapList {
  std::vector<MapEntry> entries;
  int compared = 0;
  int baseline = -1;  // If the user named one.
  int largest_size = 0;
};
THAW_FIELDS(MapList, entries, compared, baseline, largest_size)

// Asks the client for a landscape's volumes, and checks every header against the reference's.
absl::StatusOr<MapList> ListMaps(const DomainTransferOptions& options, const std::string& baseline,
                                 const Volume& reference, TaskContext& context);

// Without volumes or paths if the options name none.
absl::StatusOr<io::LandscapeIndex> ReadIndex(const DomainTransferOptions& options,
                                             const Inputs& inputs);

// With a positive voxel size.
absl::StatusOr<io::PlacedMap> ReadMap(const DomainTransferOptions& options, const Inputs& inputs,
                                      const std::string& file, const std::string& reference = "");

// Where a map's central voxel lies by its header, if that has an origin. Many programs write none,
// and then keep the molecule at the middle of the box.
using Centre = std::optional<Vector3>;
Centre StatedCentre(const io::PlacedMap& map);

// Where a map's central voxel lies from that of the first reference.
Vector3 Offset(const io::PlacedMap& map, const Centre& frame);

// By the options and their preset.
Cleaning CleaningOf(const DomainTransferOptions& options);

// A file's name without its folders, or a suffix such as .mrc.gz.
std::string Stem(const std::string& file);

}  // namespace thaw::domains
