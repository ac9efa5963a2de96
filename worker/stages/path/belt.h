#pragma once

// A nanodisc, as the average over many particles would show it: a disc of even density, made of
// overlapping spheres on a lattice that is finer than images resolve. Every node gets the same one,
// so that it adds nothing to their differences.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/stages/path/shape.h"

namespace thaw::path {

struct BeltDesign {
  std::vector<int> atoms;  // That lie in the membrane.
  std::optional<double> radius_angstrom;
  double thickness_angstrom = 0;
  std::optional<Vector3> normal;
  double density = 0;  // Over that of protein.
};

struct Belt {
  // It fills what no node's atoms occupy and can be reached from the rim, so a pore stays empty.
  static absl::StatusOr<Belt> Build(std::span<const io::Atom> atoms, std::span<const Shape> nodes,
                                    const BeltDesign& design);

  // The molecule, with a bead for each residue or heavy atom, and the belt: "x y z radius weight".
  std::string BeadList(std::span<const io::Atom> atoms, bool by_residue) const;

  Shape beads;
  double electrons = 0;  // Of each.
  Vector3 centre_angstrom, normal;
  double radius_angstrom = 0;
};

// A unit vector at right angles to this one.
Vector3 Across(const Vector3& direction);

}  // namespace thaw::path
