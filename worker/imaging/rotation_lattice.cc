#include "worker/imaging/rotation_lattice.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace thaw {
namespace {

// Of `fine` equal cells, the first whose centre is at or past the start of one of `coarse`.
int FirstCentreFrom(int64_t cell, int64_t coarse, int64_t fine) {
  return (2 * cell * fine + coarse - 1) / (2 * coarse);
}

}  // namespace

RotationLattice::RotationLattice(double spacing_radians)
    : rings_(std::max<int>(2, std::lround(kPi / spacing_radians))), turns_((rings_ + 1) / 2 * 4) {
  for (int ring = 0; ring < rings_; ++ring) {
    first_view_.push_back(first_view_.back() + std::lround(2 * rings_ * std::sin(Tilt(ring))));
  }
}

double RotationLattice::Weight(int ring) const {
  // Fejér's rule differs from the midpoint rule by this factor at the poles, and little elsewhere.
  const double polar = ring == 0 || ring == rings_ - 1 ? 0.873 : 1;
  return polar * std::sin(Tilt(ring)) * spacing_radians() / 2 / ViewsOn(ring) / turns_;
}

Pose RotationLattice::PoseOf(const Point& point) const {
  return {std::remainder(Degrees(Rot(point)), 360), Degrees(Tilt(point.ring)),
          std::remainder(Degrees(Psi(point.turn)), 360)};
}

Rotation RotationLattice::ViewOf(const Point& point) const {
  return ViewRotation(Rot(point), Tilt(point.ring));
}

Rotation RotationLattice::RotationOf(const Point& point) const {
  return TurnInPlane(ViewOf(point), Psi(point.turn));
}

int RotationLattice::Twist(double rot_change_radians, double tilt_radians) const {
  return std::lround(rot_change_radians * std::cos(tilt_radians) / (2 * kPi) * turns_);
}

std::array<RotationLattice::Point, 6> RotationLattice::Neighbours(const Point& point) const {
  const auto at = [&](int ring, int view, int turn) {
    turn -= Twist(Rot({ring, view}) - Rot(point), Tilt(point.ring));
    return Point{ring, (view + ViewsOn(ring)) % ViewsOn(ring), (turn + turns_) % turns_};
  };
  const auto on_ring = [&](int ring) {
    ring = std::clamp(ring, 0, rings_ - 1);
    return at(ring, (point.view + 0.5) * ViewsOn(ring) / ViewsOn(point.ring), point.turn);
  };
  const auto [ring, view, turn] = point;
  return {at(ring, view, turn - 1), at(ring, view, turn + 1), at(ring, view - 1, turn),
          at(ring, view + 1, turn), on_ring(ring - 1),        on_ring(ring + 1)};
}

void RotationLattice::AppendWithin(const RotationLattice& coarse, const Point& cell,
                                   std::vector<Point>& points) const {
  const int coarse_views = coarse.ViewsOn(cell.ring);
  const int end_ring = FirstCentreFrom(cell.ring + 1, coarse.rings_, rings_);
  for (int ring = FirstCentreFrom(cell.ring, coarse.rings_, rings_); ring < end_ring; ++ring) {
    const int end_view = FirstCentreFrom(cell.view + 1, coarse_views, ViewsOn(ring));
    for (int view = FirstCentreFrom(cell.view, coarse_views, ViewsOn(ring)); view < end_view;
         ++view) {
      const int lead = Twist(Rot({ring, view}) - coarse.Rot(cell), coarse.Tilt(cell.ring));
      const int end_turn = FirstCentreFrom(cell.turn + 1, coarse.turns_, turns_);
      for (int turn = FirstCentreFrom(cell.turn, coarse.turns_, turns_); turn < end_turn; ++turn) {
        points.push_back({ring, view, (turn - lead + turns_) % turns_});
      }
    }
  }
}

std::vector<RotationLattice::Point> RotationLattice::Near(const Rotation& centre,
                                                          double angle_radians) const {
  const double cosine = std::cos(std::min(angle_radians, kPi));
  const double tilt = std::acos(std::clamp(centre.z.z, -1.0F, 1.0F));
  std::vector<Point> points;
  for (int ring = 0; ring < rings_; ++ring) {
    if (std::abs(Tilt(ring) - tilt) > angle_radians) continue;
    for (int view = 0; view < ViewsOn(ring); ++view) {
      const Rotation unturned = ViewOf({ring, view});
      if (Dot(unturned.z, centre.z) < cosine) continue;
      for (int turn = 0; turn < turns_; ++turn) {
        if (SquaredDistance(TurnInPlane(unturned, Psi(turn)), centre) <= 2 - 2 * cosine) {
          points.push_back({ring, view, turn});
        }
      }
    }
  }
  return points;
}

}  // namespace thaw
