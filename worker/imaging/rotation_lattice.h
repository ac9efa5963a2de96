#pragma once

// A quadrature rule over all rotations, of any spacing: rings of equal tilt, evenly spaced views
// on each ring, evenly spaced turns in the image plane. Each of the three sums is a trapezoid
// rule, which integrates a Gaussian peak to 1.4% when the spacing is twice its deviation.

#include <array>
#include <vector>

#include "worker/physics/pose.h"

namespace thaw {

class RotationLattice {
 public:
  struct Point {
    int ring = 0;
    int view = 0;
    int turn = 0;
  };

  explicit RotationLattice(double spacing_radians);

  double spacing_radians() const { return kPi / rings_; }
  int rings() const { return rings_; }
  int turns() const { return turns_; }  // A multiple of four.
  int ViewsOn(int ring) const { return first_view_[ring + 1] - first_view_[ring]; }
  int views() const { return first_view_.back(); }
  // From 0 up to views().
  int ViewIndex(const Point& point) const { return first_view_[point.ring] + point.view; }

  // The share of all rotations that a point stands for.
  double Weight(int ring) const;
  double Psi(int turn) const { return (turn + 0.5) * 2 * kPi / turns_; }
  Pose PoseOf(const Point& point) const;
  // The rotation before its turn in the image plane.
  Rotation ViewOf(const Point& point) const;
  Rotation RotationOf(const Point& point) const;

  // Appends this lattice's points in a cell of another. The cells share out all the points.
  void AppendWithin(const RotationLattice& coarse, const Point& cell,
                    std::vector<Point>& points) const;
  // The nearest point on either side along each of the three axes; at a pole, the point itself.
  std::array<Point, 6> Neighbours(const Point& point) const;
  // The points within an angle of a rotation.
  std::vector<Point> Near(const Rotation& centre, double angle_radians) const;

 private:
  double Tilt(int ring) const { return (ring + 0.5) * kPi / rings_; }
  double Rot(const Point& point) const {
    return (point.view + 0.5) * 2 * kPi / ViewsOn(point.ring);
  }

  // Away from the equator a change of rot also turns the image, here by this many turns.
  int Twist(double rot_change_radians, double tilt_radians) const;

  int rings_;
  int turns_;
  std::vector<int> first_view_ = {0};  // Per ring, and one past the last.
};

// 2 − 2 cos of the angle between two rotations: its square, when small.
inline float SquaredDistance(const Rotation& a, const Rotation& b) {
  return 3 - Dot(a.x, b.x) - Dot(a.y, b.y) - Dot(a.z, b.z);
}

}  // namespace thaw
