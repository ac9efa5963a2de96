#pragma once

// Projection directions: cells of equal area, on rings about the x axis. A view, its opposite and
// their symmetry mates all show the same projection, so they share a cell.

#include <cstdint>
#include <span>
#include <vector>

#include "worker/physics/pose.h"

namespace thaw::manifold {

// A rotation or reflection of the plane.
struct PlaneMap {
  // From an image taken at `from` to the same place in one taken at `to`, for views that are
  // nearly the same or nearly opposite.
  static PlaneMap Between(const Rotation& from, const Rotation& to);

  bool mirrors() const { return xx * yy < xy * yx; }

  float xx = 1, xy = 0, yx = 0, yy = 1;
};

// result(r) = image(map · r), bilinearly, about the middle pixels of square images that span the
// same box. It is zero where that lies outside.
void Resample(std::span<const float> image, const PlaneMap& map, std::span<float> result);

// The mate of a pose whose view, or its opposite, is nearest to `view`.
Rotation NearestMate(const Rotation& pose, const Vector3& view, std::span<const Rotation> group);

struct Cell {
  Rotation frame;            // Its view is the members' mean.
  std::vector<int> members;  // Ascending.
};

// The cells that are not empty, ring by ring.
std::vector<Cell> Tessellate(std::span<const Rotation> poses, std::span<const Rotation> group,
                             double width_radians);

// The width at which a typical particle's cell holds about `count`.
double WidthFor(std::span<const Rotation> poses, std::span<const Rotation> group, int count);

}  // namespace thaw::manifold
