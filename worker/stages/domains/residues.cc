#include "worker/stages/domains/residues.h"

#include <algorithm>
#include <cmath>

#include "proto/status_macros.h"
#include "worker/io/selection.h"
#include "worker/io/text.h"

namespace thaw::domains {
namespace {

// A model is not fitted to a map in which fewer of its atoms than this lie in density.
constexpr double kLeastShareInside = 0.6;
constexpr float kLeastAtomWidthAngstrom = 2;

}  // namespace

absl::StatusOr<std::vector<bool>> SelectAtoms(const std::vector<io::Atom>& atoms,
                                              const std::string& selection) {
  const std::string flag = "--residues " + io::Quoted(selection);
  THAW_ASSIGN_OR_RETURN(const std::vector<int> chosen, io::SelectAtoms(flag, selection, atoms));
  if (chosen.empty()) return io::BadInput(flag, "matches no atom of the model");
  std::vector<bool> selected(atoms.size());
  for (const int atom : chosen) selected[atom] = true;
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
