#pragma once

// landscape.json: the volumes and paths that `landscape` wrote, for `domains` to follow. The format
// is described in docs/landscape.md. Files are named relative to it.

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/file.h"

namespace thaw::io {

inline constexpr const char* kLandscapeIndexName = "landscape.json";

struct LandscapeIndex {
  struct Frame {
    int frame = 0;
    double neighbour_distance2 = 0;  // Mean squared distance to the nearest particles.
    std::string file;
  };
  struct Path {
    std::string name;
    double representativity = 0;
    double middle_representativity = 0;
    bool representative = true;
    std::vector<Frame> frames;  // At least two, and the same ones in every path.
  };

  std::vector<std::string> volumes;
  std::vector<Path> paths;
};

std::string EncodeLandscapeIndex(const LandscapeIndex& index);
absl::StatusOr<LandscapeIndex> ReadLandscapeIndex(const FileHandle& file);

}  // namespace thaw::io
