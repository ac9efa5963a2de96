#pragma once

// Point groups, with their axes where RELION puts them.

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/physics/pose.h"

namespace thaw {

// The rotations of Cn, Dn, T, O, I (the same as I2) or I1, in either case; the identity first.
absl::StatusOr<std::vector<Rotation>> PointGroup(std::string_view name);

// a · b.
Rotation Compose(const Rotation& a, const Rotation& b);

// One asymmetric unit of the sphere of views, with soft edges: a sharp edge would split a peak
// between two unrelated parts of a lattice, and spoil its quadrature.
class AsymmetricUnit {
 public:
  AsymmetricUnit(const std::vector<Rotation>& group, double edge_radians);

  // The weights of a view's symmetry mates average to one.
  double Weight(const Vector3& view) const;

 private:
  std::vector<Vector3> centres_;  // Of this unit, then of its mates.
  double steepness_ = 0;
};

}  // namespace thaw
