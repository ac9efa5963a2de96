#include "worker/stages/domains/residues.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "worker/io/text.h"

namespace thaw::domains {
namespace {

// A model is not fitted to a map in which fewer of its atoms than this lie in density.
constexpr double kLeastShareInside = 0.6;
constexpr float kLeastAtomWidthAngstrom = 2;

}  // namespace

absl::StatusOr<std::vector<bool>> SelectAtoms(const std::vector<io::Atom>& atoms,
                                              const std::string& ranges) {
  const auto fault = [&](const auto&... cause) {
    return io::BadInput("--residues " + io::Quoted(ranges), cause...);
  };
  std::vector<bool> selected(atoms.size());
  std::optional<std::string> chain;
  const std::vector<std::string> items =
      absl::StrSplit(absl::StrReplaceAll(ranges, {{" ", ""}, {"/", ""}, {"–", "-"}}), ',');
  for (std::string item : items) {
    const size_t colon = item.find(':');
    if (colon != std::string::npos || absl::ascii_isalpha(item[0])) {
      chain = item.substr(0, colon);
      item = colon == std::string::npos ? "" : item.substr(colon + 1);
    } else if (item.empty()) {
      return fault("has an empty range");
    }
    int first = std::numeric_limits<int>::min();
    int last = std::numeric_limits<int>::max();
    const size_t dash = item.find('-', 1);
    if (!item.empty() &&
        !(absl::SimpleAtoi(item.substr(0, dash), &first) &&
          absl::SimpleAtoi(dash == std::string::npos ? item : item.substr(dash + 1), &last))) {
      return fault(io::Quoted(item), " is not a residue or a range such as 330-528");
    }
    bool any = false;
    for (size_t i = 0; i < atoms.size(); ++i) {
      const io::Atom& atom = atoms[i];
      const bool in_chain = !chain || std::strncmp(chain->c_str(), atom.chain.data(), 4) == 0;
      if (in_chain && atom.residue >= first && atom.residue <= last) selected[i] = any = true;
    }
    if (!any) {
      return fault("the model has no residue", item.empty() ? "" : " " + item,
                   chain ? " in chain " + io::Quoted(*chain) : "");
    }
  }
  return selected;
}

absl::StatusOr<PointSet> PlaceAtoms(const std::string& name, const std::vector<io::Atom>& atoms,
                                    const CleanMap& map, const std::vector<Vector3>& origins) {
  const std::vector<float> solid = map.OnGrid(std::vector<float>(map.cells.size(), 1));
  PointSet best;
  double most_inside = -1;
  for (const Vector3& origin : origins) {
    PointSet placed(3, atoms.size());
    double inside = 0;
    for (int i = 0; i < placed.size(); ++i) {
      const auto [x, y, z] = atoms[i].position_angstrom;
      placed.SetPosition(i, origin + Vector3{x, y, z});
      placed.weights()[i] = atoms[i].atomic_number;
      inside += Interpolate(solid, map.grid.size, map.grid.Place(placed.Position(i)));
    }
    if (inside <= most_inside) continue;
    most_inside = inside;
    best = std::move(placed);
  }
  if (most_inside < kLeastShareInside * atoms.size()) {
    return io::BadInput(name, "only ", std::lround(100 * most_inside / atoms.size()),
                        "% of its atoms lie in the reference's density; fit it to that map, and "
                        "save it in the map's frame");
  }
  return best;
}

std::vector<float> SharesOfAtoms(const CleanMap& map, const PointSet& atoms,
                                 const std::vector<bool>& selected) {
  const BinnedGrid& grid = map.grid;
  const float width = std::max(kLeastAtomWidthAngstrom, 0.6F * grid.voxel_angstrom);
  std::vector<float> own(grid.cells());
  std::vector<float> others(grid.cells());
  for (int i = 0; i < atoms.size(); ++i) {
    AddGaussian(grid, atoms.Position(i), width, atoms.weights()[i], selected[i] ? own : others);
  }
  std::vector<float> shares;
  shares.reserve(map.cells.size());
  for (const int cell : map.cells) {
    shares.push_back(own[cell] > 0 ? own[cell] / (own[cell] + others[cell]) : 0);
  }
  return shares;
}

}  // namespace thaw::domains
