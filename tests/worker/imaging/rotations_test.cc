#include <cmath>
#include <map>
#include <set>
#include <string>

#include "tests/support/files.h"
#include "worker/imaging/symmetry.h"
#include "worker/physics/rotation_lattice.h"

namespace thaw {
namespace {

using Point = RotationLattice::Point;

std::vector<Point> AllPoints(const RotationLattice& lattice) {
  std::vector<Point> points;
  for (int ring = 0; ring < lattice.rings(); ++ring) {
    for (int view = 0; view < lattice.ViewsOn(ring); ++view) {
      for (int turn = 0; turn < lattice.turns(); ++turn) points.push_back({ring, view, turn});
    }
  }
  return points;
}

TEST(RotationLattice, WeightsSumToOne) {
  for (const double degrees : {30, 15, 7}) {
    const RotationLattice lattice(Radians(degrees));
    double total = 0;
    for (const Point& point : AllPoints(lattice)) total += lattice.Weight(point.ring);
    // The error of the midpoint rule for the sine of the tilt.
    EXPECT_NEAR(total, 1, std::pow(Radians(degrees), 2) / 24) << degrees;
  }
}

// The mean of exp(κ (trace − 3)) over all rotations is exp(−2κ) (I₀(2κ) − I₁(2κ)).
TEST(RotationLattice, IntegratesAPeakWhereverItLies) {
  const RotationLattice lattice(Radians(10));
  const double sharpness = 1 / (2 * std::pow(Radians(7), 2));
  const double exact = std::exp(-2 * sharpness) *
                       (std::cyl_bessel_i(0, 2 * sharpness) - std::cyl_bessel_i(1, 2 * sharpness));
  for (const double tilt : {0, 4, 11, 47, 90, 172, 180}) {
    const Rotation centre = RotationOf({33, tilt, -71});
    double total = 0;
    for (const Point& point : AllPoints(lattice)) {
      total += lattice.Weight(point.ring) *
               std::exp(-sharpness * SquaredDistance(lattice.RotationOf(point), centre));
    }
    EXPECT_NEAR(total / exact, 1, 0.02) << "tilt " << tilt;
  }
}

TEST(RotationLattice, CellsShareOutAFinerLatticeAmongNearbyPoints) {
  const RotationLattice coarse(Radians(26));
  for (const double degrees : {19, 13, 8}) {
    const RotationLattice fine(Radians(degrees));
    std::set<std::array<int, 3>> seen;
    for (const Point& cell : AllPoints(coarse)) {
      std::vector<Point> children;
      fine.ForViewsWithin(coarse, cell, [&](const Point& view, int twist) {
        fine.ForTurnsWithin(coarse, cell.turn, twist,
                            [&](int turn) { children.push_back({view.ring, view.view, turn}); });
      });
      for (const Point& child : children) {
        ASSERT_TRUE(seen.insert({child.ring, child.view, child.turn}).second);
        ASSERT_LT(std::sqrt(SquaredDistance(fine.RotationOf(child), coarse.RotationOf(cell))),
                  1.5 * coarse.spacing_radians());
      }
    }
    EXPECT_EQ(seen.size(), AllPoints(fine).size());
  }
}

TEST(PointGroup, HasItsOrder) {
  const std::map<std::string, size_t> orders = {{"C1", 1},  {"c7", 7}, {"C200", 200}, {"D2", 4},
                                                {"D7", 14}, {"T", 12}, {"O", 24},     {"I", 60},
                                                {"I1", 60}, {"I2", 60}};
  for (const auto& [name, order] : orders) EXPECT_EQ(Must(PointGroup(name)).size(), order) << name;
}

TEST(PointGroup, RefusesUnknownNames) {
  for (const char* name : {"", "C", "C0", "C201", "X3", "I5", "D2h"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(PointGroup(name).status())) << name;
  }
}

TEST(AsymmetricUnit, WeightsOfMatesAverageToOne) {
  for (const char* name : {"C3", "D2", "O", "I"}) {
    const std::vector<Rotation> group = Must(PointGroup(name));
    const AsymmetricUnit unit(group, 0.1);
    for (const double tilt : {0, 35, 90}) {
      double total = 0;
      for (const Rotation& mate : group) total += unit.Weight(mate * RotationOf({20, tilt}).z);
      EXPECT_NEAR(total / group.size(), 1, 1e-3) << name;
    }
  }
}

}  // namespace
}  // namespace thaw
