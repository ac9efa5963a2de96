#pragma once

// A domain given as residues of a fitted model.

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/structure.h"
#include "worker/stages/domains/clean.h"

namespace thaw::domains {

// Which atoms `selection` takes: see io/selection.h.
absl::StatusOr<std::vector<bool>> SelectAtoms(const std::vector<io::Atom>& atoms,
                                              const std::string& selection);

// The atoms in the map's frame. `origins` are the places that the model's own origin might have
// there; the one that puts the most atoms into density is taken. `name` is for messages.
absl::StatusOr<PointSet> PlaceAtoms(const std::string& name, const std::vector<io::Atom>& atoms,
                                    const CleanMap& map, const std::vector<Vector3>& origins);

// The share of each of the map's voxels that belongs to the selected atoms. Density that is far
// from every atom, such as a part that was not modelled, belongs to none.
std::vector<float> SharesOfAtoms(const CleanMap& map, const PointSet& atoms,
                                 const std::vector<bool>& selected);

}  // namespace thaw::domains
