#pragma once

// Draws from the posterior, kept up to date as cells settle: each is replaced in proportion to the
// mass that settles.

#include "worker/compute/search/team.h"
#include "worker/physics/log_sum.h"

namespace thaw::search {

THAW_STEP inline Hypothesis Describe(const Space& space, const Frontier& frontier, int cell,
                                     int lane) {
  int index = 0;
  for (int last = frontier.poses.size.orientations - 1; index < last;) {
    const int middle = (index + last) / 2;
    if (frontier.poses.orientations[middle].end_cell > cell) {
      last = middle;
    } else {
      index = middle + 1;
    }
  }
  const Orientation& orientation = frontier.poses.orientations[index];
  RotationLattice::Point point = frontier.poses.views[orientation.view].point;
  point.turn = orientation.turn;
  const Level& level = frontier.level;
  const LaneOffsets& offsets = frontier.group->offsets;
  const Vector3 offset = level.rotations.RotationOf(point) *
                         Vector3{offsets.x[lane], offsets.y[lane], offsets.z[lane]};
  const ShiftPoint shift = frontier.poses.shifts[cell];
  Pose pose = level.rotations.PoseOf(point);
  pose.origin_x_angstrom = shift.x * level.shift_spacing_angstrom + offset.x;
  pose.origin_y_angstrom = shift.y * level.shift_spacing_angstrom + offset.y;
  const int last_frequency = frontier.chunks * kChunk - 1;
  return {frontier.group->model_of_lane_zero + lane, pose, frontier.correlation[cell][lane],
          frontier.norm[index][lane],
          std::hypot(space.kx[last_frequency], space.ky[last_frequency])};
}

// SplitMix64, in [0, 1).
THAW_TEAM inline float NextUniform(uint64_t& state) {
  uint64_t bits = state += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return ((bits ^ bits >> 31) >> 40) * 0x1p-24F;
}

// For one member. The frontier's cells with finite mass are about to settle, and sum to `log_mass`.
THAW_STEP inline void DrawFrom(const Assignment& task, const Frontier& frontier,
                               const Lanes& log_mass) {
  // Terms this far under their sum are not worth an exponential.
  constexpr float kNegligibleNats = 12;
  Workspace& work = task.work;
  for (int lane = frontier.group->first_lane; lane < frontier.group->end_lane; ++lane) {
    if (std::isinf(log_mass[lane])) continue;
    work.log_drawn_mass = LogAddExp(work.log_drawn_mass, log_mass[lane]);
    const float share = std::exp(log_mass[lane] - work.log_drawn_mass);
    int slots[kMostDraws];
    int count = 0;
    for (int slot = 0; slot < task.brief.draws; ++slot) {
      if (NextUniform(work.random) < share) slots[count++] = slot;
    }
    if (count == 0) continue;
    // One pass takes evenly spaced quantiles, and deals them out from a random slot on.
    const int first_slot = NextUniform(work.random) * count;
    const float offset = NextUniform(work.random);
    float passed = 0;
    for (int cell = -1, chosen = 0, i = 0; i < count; ++i) {
      while (passed <= (i + offset) / count && cell + 1 < frontier.poses.size.cells) {
        const float relative = frontier.log_mass[++cell][lane] - log_mass[lane];
        if (relative > -kNegligibleNats) passed += std::exp(relative), chosen = cell;
      }
      task.draws[slots[(first_slot + i) % count]] = Describe(task.space, frontier, chosen, lane);
    }
  }
}

}  // namespace thaw::search
