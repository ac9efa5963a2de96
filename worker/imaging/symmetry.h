#pragma once

// Point groups, with their axes where RELION puts them.

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/physics/priors.h"

namespace thaw {

// The rotations of Cn, Dn, T, O, I (the same as I2) or I1, in either case; the identity first.
absl::StatusOr<std::vector<Rotation>> PointGroup(std::string_view name);

// One asymmetric unit of the sphere of views, with soft edges: a sharp edge would split a peak
// between two unrelated parts of a lattice, and spoil its quadrature.
struct AsymmetricUnit {
  AsymmetricUnit(const std::vector<Rotation>& group, double edge_radians);

  float Weight(const Vector3& view) const { return AsymmetricUnitWeight(centres, steepness, view); }

  std::vector<Vector3> centres;
  float steepness = 0;
};

}  // namespace thaw
