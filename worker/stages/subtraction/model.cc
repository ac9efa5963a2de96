#include "worker/stages/subtraction/model.h"

#include <algorithm>
#include <cmath>

#include "worker/physics/bilayer.h"
#include "worker/physics/ctf.h"
#include "worker/physics/plane_formulas.h"
#include "worker/stages/subtraction/shells.h"

namespace thaw::subtraction {
namespace {

// What a usual defocus makes of a profile. The blur makes it resemble other defoci too.
std::vector<float> WithUsualFringes(const std::vector<float>& profile, double blur_angstrom2) {
  const CtfFunction ctf(
      {.defocus_u_angstrom = 3e4, .defocus_v_angstrom = 3e4, .b_factor_angstrom2 = blur_angstrom2});
  const std::vector<float> kernel = FilteredSpline([&](float k) { return ctf(k, 0); });
  std::vector<float> filtered(kKnots);
  for (int i = 0; i < kKnots; ++i) {
    for (int j = -kKnots; j < kKnots; ++j) {
      const size_t steps = std::abs(i - j) * kKnotAngstrom / kTableStepAngstrom;
      if (steps < kernel.size()) filtered[i] += kernel[steps] * profile[std::max(0, j)];
    }
  }
  return filtered;
}

}  // namespace

VesicleModel TextbookModel(bool before_ctf) {
  std::vector<float> profile(kKnots);
  for (int knot = 0; knot < kKnots; ++knot) profile[knot] = BilayerVolts(KnotPosition(knot));
  if (!before_ctf) profile = WithUsualFringes(profile, 3000);
  profile.resize(kTraits * kKnots);
  VesicleModel model{.before_ctf = before_ctf, .mean = {kTraits, kKnots, profile}};
  // Bending energy makes an order's amplitude fall as 1/n².
  for (int n = 2; n <= kMaxOrder; ++n) model.bulge_scales[n - 2] = 0.12F / (n * n);
  return model;
}

const Matrix& SolidProfiles(bool before_ctf) {
  const auto make = [](bool with_fringes) {
    Matrix solids{8, kKnots};
    for (int row = 0; row < solids.rows; ++row) {
      std::vector<float> profile(kKnots / 2 + row, 1);
      profile.resize(kKnots);
      if (with_fringes) profile = WithUsualFringes(profile, 1000);
      solids.values.insert(solids.values.end(), profile.begin(), profile.end());
    }
    return solids;
  };
  static const Matrix plain = make(false), fringed = make(true);
  return before_ctf ? plain : fringed;
}

Matrix ProfileCovariance(bool before_ctf) {
  const auto deviation = [=](int knot) {
    const float z = std::abs(KnotPosition(knot));
    return before_ctf ? 0.4F * Taper(z, 30, 54) + 0.03F * Taper(z, 40, 100) + 1e-3F
                      : 0.2F * Taper(z, 20, 90) + 0.03F * Taper(z, 80, 130);
  };
  Matrix covariance = Matrix::Zeros(kKnots, kKnots);
  for (int i = 0; i < kKnots; ++i) {
    for (int j = 0; j < kKnots; ++j) {
      const float correlation = i == j ? 1 : 0.8F * std::exp((i - j) * (j - i) / 4.0F);
      covariance(i, j) = deviation(i) * deviation(j) * correlation;
    }
  }
  return covariance;
}

}  // namespace thaw::subtraction
