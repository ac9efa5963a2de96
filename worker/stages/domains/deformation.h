#pragma once

// The motions that a molecule is allowed while it is matched to a map. Its parts move apart from
// one another. Within a part, overlapping patches each move rigidly, and a point follows a blend of
// the patches about it.

#include <span>
#include <vector>

#include "worker/compute/point_set.h"

namespace thaw::domains {

class Deformation {
 public:
  // Part p is the points from part_starts[p] to the next start. Its patches are Gaussians of width
  // patch_angstrom[p]; an infinite width makes it one rigid body.
  Deformation(PointSet rest, std::span<const int> part_starts,
              std::span<const float> patch_angstrom);

  // The allowed motion that best takes each point to its goal, in weighted least squares. The
  // result has the weights of the points at rest. Every goal needs some weight.
  PointSet Fit(const PointSet& goals) const;

 private:
  struct Member {
    int point;
    float weight;  // In the patch's fit.
    float blend;   // The patch's share of the point's motion.
  };

  PointSet rest_;
  std::vector<std::vector<Member>> patches_;
};

// The turn about the origin, and then the shift, that best take points to their goals.
struct RigidMotion {
  Rotation turn;
  Vector3 shift;
};
RigidMotion BestRigidMotion(const PointSet& points, const PointSet& goals);

// Unit eigenvectors of the points' weighted covariance, and their mean.
struct PrincipalAxes {
  Vector3 centre;
  std::vector<Vector3> axes;
  float radius = 0;  // Of gyration.
};

PrincipalAxes PrincipalAxesOf(const PointSet& points);

// Right-handed, about a unit vector.
Rotation TurnAbout(const Vector3& axis, float radians);

}  // namespace thaw::domains
