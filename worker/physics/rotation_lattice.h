#pragma once

// A quadrature rule over all rotations, of any spacing: rings of equal tilt, evenly spaced views
// on each ring, evenly spaced turns in the image plane. Each of the three sums is a trapezoid
// rule, which integrates a Gaussian peak to 1.4% when the spacing is twice its deviation.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "worker/physics/pose.h"

// Keeps nvcc from copying a long function, such as a sine in double precision, into each caller.
#ifdef __CUDACC__
#define THAW_OUT_OF_LINE __noinline__
#else
#define THAW_OUT_OF_LINE
#endif

namespace thaw {

class RotationLattice {
 public:
  struct Point {
    int ring = 0;
    int view = 0;
    int turn = 0;
  };

  RotationLattice() = default;
  THAW_HOST_DEVICE explicit RotationLattice(double spacing_radians)
      : rings_(std::max<int>(2, std::lround(kPi / spacing_radians))),
        turns_((rings_ + 1) / 2 * 4) {}

  THAW_HOST_DEVICE double spacing_radians() const { return kPi / rings_; }
  THAW_HOST_DEVICE int rings() const { return rings_; }
  // A multiple of four.
  THAW_HOST_DEVICE int turns() const { return turns_; }
  // At most twice rings().
  THAW_HOST_DEVICE THAW_OUT_OF_LINE int ViewsOn(int ring) const {
    return std::lround(2 * rings_ * std::sin(Tilt(ring)));
  }

  // The share of all rotations that a point stands for.
  THAW_HOST_DEVICE double Weight(int ring) const {
    // Fejér's rule differs from the midpoint rule by this factor at the poles, and little
    // elsewhere.
    const double polar = ring == 0 || ring == rings_ - 1 ? 0.873 : 1;
    return polar * std::sin(Tilt(ring)) * spacing_radians() / 2 / ViewsOn(ring) / turns_;
  }

  THAW_HOST_DEVICE double Tilt(int ring) const { return (ring + 0.5) * kPi / rings_; }
  THAW_HOST_DEVICE double Psi(int turn) const { return (turn + 0.5) * 2 * kPi / turns_; }
  THAW_HOST_DEVICE Pose PoseOf(const Point& point) const {
    return {std::remainder(Degrees(Rot(point)), 360.0), Degrees(Tilt(point.ring)),
            std::remainder(Degrees(Psi(point.turn)), 360.0)};
  }
  // The rotation before its turn in the image plane.
  THAW_HOST_DEVICE THAW_OUT_OF_LINE Rotation ViewOf(const Point& point) const {
    return ViewRotation(Rot(point), Tilt(point.ring));
  }
  THAW_HOST_DEVICE Rotation RotationOf(const Point& point) const {
    return TurnInPlane(ViewOf(point), Psi(point.turn));
  }

  // The cells of a coarser lattice share out all the points of this one. This calls
  // visit(view, twist) for each view in a cell, and the next visit(turn) for each of its turns.
  template <class Visit>
  THAW_HOST_DEVICE void ForViewsWithin(const RotationLattice& coarse, const Point& cell,
                                       const Visit& visit) const {
    const int coarse_views = coarse.ViewsOn(cell.ring);
    const double coarse_rot = Rot(cell.view, coarse_views);
    const int end_ring = FirstCentreFrom(cell.ring + 1, coarse.rings_, rings_);
    for (int ring = FirstCentreFrom(cell.ring, coarse.rings_, rings_); ring < end_ring; ++ring) {
      const int views = ViewsOn(ring);
      const int end_view = FirstCentreFrom(cell.view + 1, coarse_views, views);
      for (int view = FirstCentreFrom(cell.view, coarse_views, views); view < end_view; ++view) {
        visit(Point{ring, view}, Twist(Rot(view, views) - coarse_rot, coarse.Tilt(cell.ring)));
      }
    }
  }
  template <class Visit>
  THAW_HOST_DEVICE void ForTurnsWithin(const RotationLattice& coarse, int coarse_turn, int twist,
                                       const Visit& visit) const {
    const int end = FirstCentreFrom(coarse_turn + 1, coarse.turns_, turns_);
    for (int turn = FirstCentreFrom(coarse_turn, coarse.turns_, turns_); turn < end; ++turn) {
      visit((turn - twist + turns_) % turns_);
    }
  }

  // The nearest point on either side along each of the three axes; at a pole, the point itself.
  THAW_HOST_DEVICE std::array<Point, 6> Neighbours(const Point& point) const {
    const int own_views = ViewsOn(point.ring);
    const auto at = [&](int ring, int views, int view, int turn) {
      turn -= Twist(Rot(view, views) - Rot(point.view, own_views), Tilt(point.ring));
      return Point{ring, (view + views) % views, (turn + turns_) % turns_};
    };
    const auto beside = [&](int view_step, int turn_step) {
      return at(point.ring, own_views, point.view + view_step, point.turn + turn_step);
    };
    const auto across = [&](int ring_step) {
      const int ring = std::min(std::max(point.ring + ring_step, 0), rings_ - 1);
      const int views = ViewsOn(ring);
      return at(ring, views, (point.view + 0.5) * views / own_views, point.turn);
    };
    return {beside(0, -1), beside(0, 1), beside(-1, 0), beside(1, 0), across(-1), across(1)};
  }

 private:
  // Of `fine` equal cells, the first whose centre is at or past the start of one of `coarse`.
  THAW_HOST_DEVICE static int FirstCentreFrom(int64_t cell, int64_t coarse, int64_t fine) {
    return (2 * cell * fine + coarse - 1) / (2 * coarse);
  }

  THAW_HOST_DEVICE static double Rot(int view, int views) { return (view + 0.5) * 2 * kPi / views; }
  THAW_HOST_DEVICE double Rot(const Point& point) const {
    return Rot(point.view, ViewsOn(point.ring));
  }

  // Away from the equator a change of rot also turns the image, here by this many turns.
  THAW_HOST_DEVICE THAW_OUT_OF_LINE int Twist(double rot_change_radians,
                                              double tilt_radians) const {
    return std::lround(rot_change_radians * std::cos(tilt_radians) / (2 * kPi) * turns_);
  }

  int rings_ = 0;
  int turns_ = 0;
};

// 2 − 2 cos of the angle between two rotations: its square, when small.
THAW_HOST_DEVICE inline float SquaredDistance(const Rotation& a, const Rotation& b) {
  return 3 - Dot(a.x, b.x) - Dot(a.y, b.y) - Dot(a.z, b.z);
}

}  // namespace thaw
