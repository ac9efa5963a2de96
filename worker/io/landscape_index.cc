#include "worker/io/landscape_index.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/ascii.h"
#include "proto/status_macros.h"
#include "worker/io/text.h"

namespace thaw::io {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LandscapeIndex::Frame, frame, neighbour_distance2, file)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LandscapeIndex::Path, name, representativity,
                                   middle_representativity, representative, frames)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LandscapeIndex, volumes, paths)

constexpr int kFormat = 1;

std::string EncodeLandscapeIndex(const LandscapeIndex& index) {
  nlohmann::json json = index;
  json["format"] = kFormat;
  return json.dump(1) + "\n";
}

absl::StatusOr<LandscapeIndex> ReadLandscapeIndex(const FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(const std::string text, ReadText(file));
  LandscapeIndex index;
  try {
    const nlohmann::json json = nlohmann::json::parse(text);
    if (json.at("format").get<int>() > kFormat) {
      return BadInput(file->name(), "was written by a later release of thaw");
    }
    json.get_to(index);
  } catch (const nlohmann::json::exception& error) {
    return BadInput(file->name(), "is not the ", kLandscapeIndexName,
                    " of thaw landscape: ", error.what());
  }
  std::set<std::string> names;
  for (const LandscapeIndex::Path& path : index.paths) {
    if (std::ranges::any_of(path.name, absl::ascii_iscntrl) || !names.insert(path.name).second) {
      return BadInput(file->name(), "the name of path ", Quoted(path.name),
                      " is used twice, or holds a control character");
    }
    const auto number = &LandscapeIndex::Frame::frame;
    if (path.frames.size() < 2 ||
        !std::ranges::equal(path.frames, index.paths[0].frames, {}, number, number)) {
      return BadInput(file->name(), "path ", Quoted(path.name),
                      " has fewer than two frames, or other frames than the first path");
    }
  }
  return index;
}

}  // namespace thaw::io
