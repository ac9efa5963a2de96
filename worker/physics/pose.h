#pragma once

// Poses in RELION's convention. With A = Z(psi) · Y(tilt) · Z(rot), map point r lands at the first
// two components of A·r, and the image transform at k is the map transform at Aᵀ·(kx, ky, 0).

#include <cmath>

#include "worker/physics/host_device.h"

namespace thaw {

struct Pose {
  double rot_degrees = 0;
  double tilt_degrees = 0;
  double psi_degrees = 0;
  // The move that would centre the particle, which therefore sits at minus the origin.
  double origin_x_angstrom = 0;
  double origin_y_angstrom = 0;
};

struct Vector3 {
  float x = 0, y = 0, z = 0;
};

THAW_HOST_DEVICE inline float Dot(const Vector3& a, const Vector3& b) {
  return a.x * b.x + a.y * b.y + a.z * b.z;
}

THAW_HOST_DEVICE inline Vector3 operator+(const Vector3& a, const Vector3& b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z};
}

THAW_HOST_DEVICE inline Vector3 operator-(const Vector3& a, const Vector3& b) {
  return {a.x - b.x, a.y - b.y, a.z - b.z};
}

THAW_HOST_DEVICE inline Vector3 operator*(const Vector3& a, float factor) {
  return {a.x * factor, a.y * factor, a.z * factor};
}

// The rows of A: the image's axes and the beam, in the map's frame.
struct Rotation {
  Vector3 x{1, 0, 0}, y{0, 1, 0}, z{0, 0, 1};
};

THAW_HOST_DEVICE inline Vector3 operator*(const Rotation& a, const Vector3& r) {
  return {Dot(a.x, r), Dot(a.y, r), Dot(a.z, r)};
}

// Z(psi) · view.
THAW_HOST_DEVICE inline Rotation TurnInPlane(const Rotation& view, float psi_radians) {
  const float c = std::cos(psi_radians);
  const float s = std::sin(psi_radians);
  const Vector3& x = view.x;
  const Vector3& y = view.y;
  return {{c * x.x + s * y.x, c * x.y + s * y.y, c * x.z + s * y.z},
          {c * y.x - s * x.x, c * y.y - s * x.y, c * y.z - s * x.z},
          view.z};
}

// Y(tilt) · Z(rot).
THAW_HOST_DEVICE inline Rotation ViewRotation(float rot_radians, float tilt_radians) {
  const float cr = std::cos(rot_radians);
  const float sr = std::sin(rot_radians);
  const float ct = std::cos(tilt_radians);
  const float st = std::sin(tilt_radians);
  return {{ct * cr, ct * sr, -st}, {-sr, cr, 0}, {st * cr, st * sr, ct}};
}

THAW_HOST_DEVICE inline Rotation RotationOf(const Pose& pose) {
  return TurnInPlane(ViewRotation(Radians(pose.rot_degrees), Radians(pose.tilt_degrees)),
                     Radians(pose.psi_degrees));
}

}  // namespace thaw
