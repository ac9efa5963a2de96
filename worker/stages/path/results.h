#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "worker/stages/path/belt.h"
#include "worker/stages/path/frames.h"
#include "worker/stages/path/hinge.h"
#include "worker/stages/stage.h"

namespace thaw::path {

// Where an ensemble's structures lie.
struct Placements {
  double lambda_per_angstrom2 = 0;
  std::vector<std::string> names;
  std::vector<PathPlace> places;
};

struct Path {
  std::string method;
  std::vector<io::Atom> atoms;
  std::vector<Shape> nodes;
  std::vector<int> sizes;            // One; or two for a grid, whose second index runs fastest.
  std::vector<std::string> sources;  // What each node was made from, if it is not a morph's.
  std::vector<Hinge> hinges;
  std::optional<Placements> reference;
  std::optional<Belt> belt;
  bool beads_by_residue = true;
};

absl::Status WriteResults(const Path& path, TaskContext& context);

}  // namespace thaw::path
