#pragma once

// Other programs' spellings of the rotation A of physics/pose.h. All stay exact at the poles.

#include <array>
#include <cmath>
#include <span>

#include "worker/physics/pose.h"

namespace thaw::io {

inline Pose PoseOfRadians(double rot, double tilt, double psi) {
  return {std::remainder(Degrees(rot), 360), Degrees(tilt), std::remainder(Degrees(psi), 360)};
}

// cryoDRGN's: A itself, row by row.
inline Pose PoseOfMatrix(std::span<const double, 9> a) {
  const double rot = std::atan2(a[7], a[6]);
  const double psi = a[8] > 0 ? std::atan2(a[1] - a[3], a[0] + a[4]) - rot
                              : rot - std::atan2(-a[1] - a[3], a[4] - a[0]);
  return PoseOfRadians(rot, std::atan2(std::hypot(a[6], a[7]), a[8]), psi);
}

// cryoSPARC's: the axis times the angle of Aᵀ, which turns about z by psi, y by tilt and z by rot.
inline Pose PoseOfRotationVector(const std::array<double, 3>& v) {
  const double angle = std::hypot(v[0], v[1], v[2]);
  const double factor = angle == 0 ? 0 : std::sin(angle / 2) / angle;
  const double w = std::cos(angle / 2);
  const double half_sum = std::atan2(factor * v[2], w);
  const double half_difference = std::atan2(-factor * v[0], factor * v[1]);
  const double tilt =
      2 * std::atan2(std::hypot(factor * v[0], factor * v[1]), std::hypot(w, factor * v[2]));
  return PoseOfRadians(half_sum + half_difference, tilt, half_sum - half_difference);
}

inline std::array<double, 3> RotationVectorOf(const Pose& pose) {
  const double half_sum = Radians(pose.rot_degrees + pose.psi_degrees) / 2;
  const double half_difference = Radians(pose.rot_degrees - pose.psi_degrees) / 2;
  const double sine = std::sin(Radians(pose.tilt_degrees) / 2);
  const double cosine = std::cos(Radians(pose.tilt_degrees) / 2);
  const std::array v = {-sine * std::sin(half_difference), sine * std::cos(half_difference),
                        cosine * std::sin(half_sum)};
  const double length = std::hypot(v[0], v[1], v[2]);
  if (length == 0) return {};
  const double factor = 2 * std::atan(length / (cosine * std::cos(half_sum))) / length;
  return {factor * v[0], factor * v[1], factor * v[2]};
}

}  // namespace thaw::io
