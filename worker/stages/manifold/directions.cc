#include "worker/stages/manifold/directions.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "worker/physics/orientation_prior.h"

namespace thaw::manifold {
namespace {

constexpr double kNarrowestRadians = Radians(1);
constexpr double kWidestRadians = Radians(35);

// Each view's image that is nearest to the x axis. With symmetry, nearest to a line beside it,
// which no group has for an axis.
std::vector<Vector3> FoldedViews(std::span<const Rotation> poses, std::span<const Rotation> group) {
  const Vector3 pole = group.size() == 1 ? Vector3{1, 0, 0} : Vector3{1, 0.13, 0.07};
  std::vector<Vector3> views(poses.size());
#pragma omp parallel for
  for (size_t i = 0; i < poses.size(); ++i) {
    const Vector3 view = NearestMate(poses[i], pole, group).z;
    views[i] = view * (Dot(view, pole) < 0 ? -1 : 1);
  }
  return views;
}

std::map<int, std::vector<int>> MembersByCell(std::span<const Vector3> views, double width) {
  constexpr int kRoomInRing = 1024;
  const double step = kPi / 2 / std::max(1.0, std::round(kPi / 2 / width));
  std::map<int, std::vector<int>> cells;
  for (int i = 0; i < std::ssize(views); ++i) {
    const int ring = std::acos(std::clamp(views[i].x, -1.0F, 1.0F)) / step;
    const double area = 2 * kPi * (std::cos(ring * step) - std::cos((ring + 1) * step));
    const int slots = std::max(1.0, std::round(area / (width * width)));
    const int slot = (std::atan2(views[i].z, views[i].y) + kPi) / (2 * kPi) * slots;
    cells[ring * kRoomInRing + std::clamp(slot, 0, slots - 1)].push_back(i);
  }
  return cells;
}

}  // namespace

PlaneMap PlaneMap::Between(const Rotation& from, const Rotation& to) {
  const float hand = Dot(from.z, to.z) < 0 ? -1 : 1;
  const float angle = std::atan2(Dot(to.y, from.x) - hand * Dot(to.x, from.y),
                                 Dot(to.x, from.x) + hand * Dot(to.y, from.y));
  const float c = std::cos(angle), s = std::sin(angle);
  return {c, -hand * s, s, hand * c};
}

void Resample(std::span<const float> image, const PlaneMap& map, std::span<float> result) {
  const int from = std::lround(std::sqrt(image.size())), to = std::lround(std::sqrt(result.size()));
  const int from_middle = from / 2, to_middle = to / 2;
  const float scale = static_cast<float>(from) / to;
  for (int row = 0; row < to; ++row) {
    const float y = (row - to_middle) * scale;
    for (int column = 0; column < to; ++column) {
      const float x = (column - to_middle) * scale;
      const float at_x = map.xx * x + map.xy * y + from_middle;
      const float at_y = map.yx * x + map.yy * y + from_middle;
      float& value = result[row * to + column] = 0;
      if (at_x < 0 || at_y < 0 || at_x >= from - 1 || at_y >= from - 1) continue;
      const int left = at_x, top = at_y;
      const float* corner = &image[top * from + left];
      const float upper = corner[0] + (at_x - left) * (corner[1] - corner[0]);
      const float lower = corner[from] + (at_x - left) * (corner[from + 1] - corner[from]);
      value = upper + (at_y - top) * (lower - upper);
    }
  }
}

Rotation NearestMate(const Rotation& pose, const Vector3& view, std::span<const Rotation> group) {
  const auto nearness = [&](const Rotation& member) {
    return std::abs(Dot(pose.z, member * view));
  };
  return pose * std::ranges::max(group, {}, nearness);
}

std::vector<Cell> Tessellate(std::span<const Rotation> poses, std::span<const Rotation> group,
                             double width_radians) {
  const std::vector<Vector3> views = FoldedViews(poses, group);
  std::vector<Cell> cells;
  for (auto& [number, members] : MembersByCell(views, width_radians)) {
    Vector3 sum;
    for (const int member : members) sum = sum + views[member];
    const float rot = std::atan2(sum.y, sum.x), tilt = std::atan2(std::hypot(sum.x, sum.y), sum.z);
    cells.push_back({ViewRotation(rot, tilt), std::move(members)});
  }
  return cells;
}

double WidthFor(std::span<const Rotation> poses, std::span<const Rotation> group, int count) {
  const std::vector<Vector3> views = FoldedViews(poses, group);
  double width = std::sqrt(2 * kPi * count / (views.size() * group.size()));
  for (int round = 0; round < 4; ++round) {
    width = std::clamp(width, kNarrowestRadians, kWidestRadians);
    // The geometric mean over the particles, which a few crowded cells do not rule.
    double logarithms = 0;
    for (const auto& [number, members] : MembersByCell(views, width)) {
      logarithms += members.size() * std::log(members.size());
    }
    width *= std::sqrt(count / std::exp(logarithms / views.size()));
  }
  return std::clamp(width, kNarrowestRadians, kWidestRadians);
}

}  // namespace thaw::manifold
