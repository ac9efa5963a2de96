#pragma once

// Priors on orientation. Densities are relative to the uniform one, and multiply.

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "worker/physics/log_sum.h"
#include "worker/physics/pose.h"

namespace thaw {

THAW_HOST_DEVICE inline Rotation operator*(const Rotation& a, const Rotation& b) {
  const auto row = [&](const Vector3& r) { return b.x * r.x + b.y * r.y + b.z * r.z; };
  return {row(a.x), row(a.y), row(a.z)};
}

THAW_HOST_DEVICE inline Rotation Transposed(const Rotation& a) {
  return {{a.x.x, a.y.x, a.z.x}, {a.x.y, a.y.y, a.z.y}, {a.x.z, a.y.z, a.z.z}};
}

// A table of the logarithm of the density of viewing directions, at even steps of tilt and rot.
struct ViewTable {
  static constexpr int kTilts = 37;  // From pole to pole.
  static constexpr int kRots = 72;
  static constexpr int kSize = kTilts * kRots;
  static constexpr float kStepRadians = 2 * kPi / kRots;

  static Vector3 ViewAt(int index) {
    const int tilt = index / kRots;
    return ViewRotation(index % kRots * kStepRadians, tilt * kStepRadians).z;
  }

  // An empty table is the uniform density.
  THAW_HOST_DEVICE static float LogDensity(std::span<const float> table, const Vector3& view) {
    if (table.empty()) return 0;
    const float tilt = std::acos(std::min(std::max(view.z, -1.0F), 1.0F)) / kStepRadians;
    const float rot = std::atan2(view.y, view.x) / kStepRadians + kRots;
    const int row = std::min<int>(tilt, kTilts - 2);
    const int column = rot;
    const auto along = [&](const float* values) {
      const float first = values[column % kRots];
      return first + (rot - column) * (values[(column + 1) % kRots] - first);
    };
    const float upper = along(&table[row * kRots]);
    return upper + (tilt - row) * (along(&table[(row + 1) * kRots]) - upper);
  }
};

// A Gaussian in tilt and psi, which say where the model's z axis points. Rot stays free.
struct AxisMode {
  double weight = 1;
  double tilt_degrees = 0, psi_degrees = 0;
  double tilt_sigma_degrees = 0, psi_sigma_degrees = 0;
};

// A mixture of such modes, with a small uniform part in case all are wrong.
class AxisPrior {
 public:
  static constexpr int kMostModes = 4;
  static constexpr float kUniformShare = 0.03F;

  AxisPrior() = default;
  // No mode is made narrower than `least_sigma_radians`, which a lattice could not follow.
  AxisPrior(std::span<const AxisMode> modes, double least_sigma_radians) {
    double total_weight = 0;
    for (const AxisMode& mode : modes) total_weight += mode.weight;
    for (const AxisMode& mode : modes) {
      if (mode.weight <= 0) continue;
      const double tilt_sigma = std::max(Radians(mode.tilt_sigma_degrees), least_sigma_radians);
      const double psi_sigma = std::max(Radians(mode.psi_sigma_degrees), least_sigma_radians);
      const double tilt = Radians(mode.tilt_degrees);
      constexpr int kSteps = 90;
      double mean = 0;
      for (int step = 0; step < kSteps; ++step) {
        const double at = (step + 0.5) * kPi / kSteps;
        mean +=
            std::sin(at) * kPi / 2 / kSteps * std::exp(-std::pow((at - tilt) / tilt_sigma, 2) / 2);
      }
      mean *= psi_sigma / std::sqrt(2 * kPi) * std::erf(kPi / std::sqrt(2.0) / psi_sigma);
      terms_.at(count_++) = {
          static_cast<float>(std::log((1 - kUniformShare) * mode.weight / total_weight / mean)),
          static_cast<float>(tilt), static_cast<float>(Radians(mode.psi_degrees)),
          static_cast<float>(0.5 / (tilt_sigma * tilt_sigma)),
          static_cast<float>(0.5 / (psi_sigma * psi_sigma))};
    }
  }

  THAW_HOST_DEVICE bool is_uniform() const { return count_ == 0; }

  THAW_HOST_DEVICE float LogDensity(float tilt_radians, float psi_radians) const {
    float total = is_uniform() ? 0 : std::log(kUniformShare);
    for (int i = 0; i < count_; ++i) {
      const Term& term = terms_[i];
      const float tilt = tilt_radians - term.tilt;
      const float psi = std::remainder(psi_radians - term.psi, float{2 * kPi});
      total = LogAddExp(total, term.log_peak - term.tilt_curvature * tilt * tilt -
                                   term.psi_curvature * psi * psi);
    }
    return total;
  }

 private:
  struct Term {
    float log_peak, tilt, psi, tilt_curvature, psi_curvature;
  };

  std::array<Term, kMostModes> terms_{};
  int count_ = 0;
};

}  // namespace thaw
