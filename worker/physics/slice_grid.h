#pragma once

// The half of a 3D transform through which central slices pass, and trilinear weights within it.

#include <cmath>
#include <cstdint>

#include "worker/physics/pose.h"

namespace thaw {

// Holds |x|, |y| ≤ radius and 0 ≤ z ≤ radius, x fastest. The rest follows by conjugation.
struct SliceGrid {
  // Holds the neighbours of every frequency up to `band` cycles per box.
  static SliceGrid Covering(double band, double padding) {
    return {static_cast<int>(band * padding + 0.01) + 1, static_cast<float>(padding)};
  }

  THAW_HOST_DEVICE int side() const { return 2 * radius + 1; }
  THAW_HOST_DEVICE int plane() const { return side() * side(); }
  THAW_HOST_DEVICE int64_t voxels() const { return int64_t{plane()} * (radius + 1); }
  THAW_HOST_DEVICE int Index(int x, int y, int z) const {
    return (z * side() + y + radius) * side() + x + radius;
  }

  int radius = 0;
  float padding = 1;  // Voxels per cycle per box.
};

// Calls visit(index, x, y, z) for the voxels of plane z that lie within `reach` of the origin.
template <typename Visit>
void ForEachVoxelInPlane(const SliceGrid& grid, int z, double reach, const Visit& visit) {
  for (int y = -grid.radius; y <= grid.radius; ++y) {
    const double room = reach * reach - y * y - z * z;
    if (room < 0) continue;
    const int last = static_cast<int>(std::fmin(std::sqrt(room), grid.radius));
    for (int x = -last, index = grid.Index(x, y, z); x <= last; ++x, ++index) visit(index, x, y, z);
  }
}

template <typename Visit>
void ForEachVoxel(const SliceGrid& grid, double reach, const Visit& visit) {
  for (int z = 0; z <= grid.radius; ++z) ForEachVoxelInPlane(grid, z, reach, visit);
}

// Where an image's frequency falls among eight voxels.
struct Stencil {
  THAW_HOST_DEVICE Stencil(const SliceGrid& grid, const Rotation& rotation, float kx, float ky) {
    const float z = kx * rotation.x.z + ky * rotation.y.z;
    sign = z < 0 ? -1 : 1;
    const float scale = sign * grid.padding;
    const Vector3 at{scale * (kx * rotation.x.x + ky * rotation.y.x),
                     scale * (kx * rotation.x.y + ky * rotation.y.y), scale * z};
    const Vector3 floor{std::floor(at.x), std::floor(at.y), std::floor(at.z)};
    fraction = {at.x - floor.x, at.y - floor.y, at.z - floor.z};
    first = grid.Index(floor.x, floor.y, floor.z);
  }

  // The bits of `corner`, from 0 to 7, are its steps along x, y and z.
  THAW_HOST_DEVICE int64_t Voxel(const SliceGrid& grid, int corner) const {
    return first + (corner & 1) + (corner >> 1 & 1) * grid.side() + (corner >> 2) * grid.plane();
  }
  THAW_HOST_DEVICE float Weight(int corner) const {
    return (corner & 1 ? fraction.x : 1 - fraction.x) * (corner & 2 ? fraction.y : 1 - fraction.y) *
           (corner & 4 ? fraction.z : 1 - fraction.z);
  }

  int first;
  Vector3 fraction;
  float sign;  // −1 where the grid holds the conjugate.
};

}  // namespace thaw
