// The two worked examples were verified against RELION 3.1.3.

#include <cmath>

#include "gtest/gtest.h"
#include "worker/physics/ctf.h"
#include "worker/physics/pose.h"
#include "worker/physics/priors.h"

namespace thaw {
namespace {

TEST(Ctf, MatchesRelion) {
  const CtfFunction ctf({15000, 12000, 30, 300, 2.7, 0.1, 20, 50});
  EXPECT_NEAR(ctf(0.05, 0.08), 0.80059, 2e-5);
}

TEST(Ctf, StartsAtTheAmplitudeContrastTimesTheScale) {
  EXPECT_NEAR(CtfFunction({.amplitude_contrast = 0.07, .scale = 2})(0, 0), 0.14, 1e-6);
}

TEST(Rotation, MatchesRelion) {
  const Rotation a = RotationOf({16.09353, 86.352776, 98.22569});
  EXPECT_NEAR(a.x.x, -0.283099, 2e-6);
  EXPECT_NEAR(a.x.y, 0.948403, 2e-6);
  EXPECT_NEAR(a.x.z, 0.142783, 2e-6);
  EXPECT_NEAR(Degrees(std::atan2(a.z.y, a.z.x)), 16.09353, 1e-4);
  EXPECT_NEAR(Degrees(std::acos(a.z.z)), 86.352776, 1e-4);
  EXPECT_NEAR(Degrees(std::atan2(a.y.z, -a.x.z)), 98.22569, 1e-4);
}

TEST(ShiftPrior, HoldsAllButItsTailWithinItsReach) {
  constexpr int kRings = 2000;
  for (const double freedom : {3, 10, 100}) {
    const ShiftPrior prior{4, freedom};
    const double step = prior.ReachAngstrom(0.01) / kRings;
    double mass = 0;
    for (int ring = 0; ring < kRings; ++ring) {
      const double radius = (ring + 0.5) * step;
      mass += 2 * kPi * radius * step * std::exp(prior.LogDensity(radius * radius));
    }
    EXPECT_NEAR(mass, 0.99, 1e-5);
  }
}

}  // namespace
}  // namespace thaw
