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

// For one member. `cells` are about to settle, and their masses sum to exp(log_mass).
// relative(cell) is the logarithm of a cell's share of that, and describe(cell) a hypothesis.
template <class Relative, class Description>
THAW_TEAM void Redraw(const Assignment& task, float log_mass, int cells, const Relative& relative,
                      const Description& describe) {
  // Terms this far under their sum are not worth an exponential.
  constexpr float kNegligibleNats = 16;
  if (!(log_mass > -1e30F)) return;
  Workspace& work = task.work;
  work.log_drawn_mass = LogAddExp(work.log_drawn_mass, log_mass);
  const float share = std::exp(log_mass - work.log_drawn_mass);
  int slots[kMostDraws];
  int count = 0;
  for (int slot = 0; slot < task.brief.draws; ++slot) {
    if (NextUniform(work.random) < share) slots[count++] = slot;
  }
  // One pass takes evenly spaced quantiles, and deals them out from a random slot on.
  const int first_slot = NextUniform(work.random) * count;
  const float offset = NextUniform(work.random);
  float passed = 0;
  for (int cell = -1, chosen = 0, i = 0; i < count; ++i) {
    while (passed <= (i + offset) / count && cell + 1 < cells) {
      const float nats = relative(++cell);
      if (nats > -kNegligibleNats) passed += std::exp(nats), chosen = cell;
    }
    task.draws[slots[(first_slot + i) % count]] = describe(chosen);
  }
}

// The frontier's cells with finite mass sum to `log_mass`.
THAW_STEP inline void DrawFrom(const Assignment& task, const Frontier& frontier,
                               const Lanes& log_mass) {
  for (int lane = frontier.group->first_lane; lane < frontier.group->end_lane; ++lane) {
    Redraw(
        task, log_mass[lane], frontier.poses.size.cells,
        [&](int cell) { return frontier.log_mass[cell][lane] - log_mass[lane]; },
        [&](int cell) { return Describe(task.space, frontier, cell, lane); });
  }
}

// What settles on the first level, by row, has met only its group's mean. Such a draw takes any of
// the group's models, and has no correlation, norm or band.
THAW_STEP inline void DrawFromFirstLevel(const Assignment& task, const Frontier& frontier,
                                         const FirstScores& scores, const Lanes* log_left) {
  const Space& space = task.space;
  const Group& group = *frontier.group;
  const int models = group.end_lane - group.first_lane;
  const int turns = space.first_level.rotations.turns();
  const float log_mass = frontier.log_settled[0];
  const auto describe = [&](int index) {
    const int row = index / kLanes, lane = index % kLanes;
    RotationLattice::Point point = space.first_views[row / turns * kLanes + lane];
    point.turn = row % turns;
    size_t shift = 0;
    for (float left = NextUniform(task.work.random); shift + 1 < space.first_shifts.size();
         ++shift) {
      left -= std::exp(scores.LogMass(row, shift, lane) - scores.log_row_mass[row][lane]);
      if (left < 0) break;
    }
    Pose pose = space.first_level.rotations.PoseOf(point);
    pose.origin_x_angstrom = space.first_shifts[shift].x * space.first_level.shift_spacing_angstrom;
    pose.origin_y_angstrom = space.first_shifts[shift].y * space.first_level.shift_spacing_angstrom;
    const int member = NextUniform(task.work.random) * models;
    return Hypothesis{group.model_of_lane_zero + group.first_lane + member, pose};
  };
  Redraw(
      task, log_mass + std::log(static_cast<float>(models)), space.first_rows() * kLanes,
      [&](int index) { return log_left[index / kLanes][index % kLanes] - log_mass; }, describe);
}

}  // namespace thaw::search
