#pragma once

// The two ways in which a frontier gains cells.

#include "worker/compute/search/frontier.h"

namespace thaw::search {

// Replaces each cell by those of a finer level that lie within it, not yet scored. False, with
// nothing changed, if they do not fit.
template <class Team>
THAW_STEP bool Split(Team& team, Frontier& frontier, const Level& fine) {
  const Level coarse = frontier.level;
  const Poses parents = frontier.poses;
  const float ratio = coarse.shift_spacing_angstrom / fine.shift_spacing_angstrom;
  const auto edge = [&](int cell) { return static_cast<int>(std::ceil((cell - 0.5F) * ratio)); };
  const auto split_shifts = [&](const Orientation& parent, PoseWriter& writer) {
    for (int cell = parent.first_cell; cell < parent.end_cell; ++cell) {
      const ShiftPoint shift = parents.shifts[cell];
      const int first_x = edge(shift.x);
      const int end_x = edge(shift.x + 1);
      for (int y = edge(shift.y), end_y = edge(shift.y + 1); y < end_y; ++y) {
        for (int x = first_x; x < end_x; ++x) {
          writer.Add({static_cast<int16_t>(x), static_cast<int16_t>(y)});
        }
      }
    }
  };
  const auto split_view = [&](int index, PoseWriter& writer) {
    const View& parent = parents.views[index];
    const auto add_view = [&](const RotationLattice::Point& point, int twist) {
      const View view = MakeView(team.space, fine, point);
      writer.Open(view);
      for (int s = parent.first_orientation; s < parent.end_orientation; ++s) {
        const Orientation& orientation = parents.orientations[s];
        fine.rotations.ForTurnsWithin(coarse.rotations, orientation.turn, twist, [&](int turn) {
          writer.Open(MakeOrientation(team, fine, view, turn));
          split_shifts(orientation, writer);
        });
      }
    };
    fine.rotations.ForViewsWithin(coarse.rotations, parent.point, add_view);
  };
  Poses& children = team.work.spare_poses;
  team.Once([&] { children.size = {}; });
  if (!team.Append(children, parents.size.views, split_view)) return false;
  team.Once([&] {
    Swap(frontier.poses, children);
    frontier.level = fine;
    frontier.chunks = 0;
  });
  return true;
}

// The shifts of an orientation are the bits of an 8 × 8 torus, which is wider than any peak.
THAW_TEAM inline uint64_t ShiftBit(int x, int y) { return uint64_t{1} << ((y & 7) * 8 + (x & 7)); }

THAW_TEAM inline bool IsOnView(const Wish& wish, const RotationLattice::Point& view) {
  return wish.point.ring == view.ring && wish.point.view == view.view;
}

// In order: each orientation with a leading cell, whose share is one, and its six neighbours. The
// first wish for an orientation tells which of its shifts the frontier already has.
template <class Team>
THAW_TEAM std::span<const Wish> ListWishes(Team& team, const Frontier& frontier) {
  const Poses poses = frontier.poses;
  const int capacity = team.space.capacity.views;
  Wish* unsorted = team.work.wishes;
  Wish* wishes = unsorted + capacity;
  int& leaders = team.work.counters[0];
  team.Once([&] { leaders = 0; });
  team.ForEach(poses.size.orientations, [&](int s) {
    const Orientation& orientation = poses.orientations[s];
    int cell = orientation.first_cell;
    while (cell < orientation.end_cell && team.work.cell_shares[cell] < 1) ++cell;
    if (cell == orientation.end_cell) return;
    int next = 7 * team.Increment(leaders);
    if (next + 7 > capacity) return;
    RotationLattice::Point point = poses.views[orientation.view].point;
    point.turn = orientation.turn;
    unsorted[next++] = {point, s, true};
    for (const auto& other : frontier.level.rotations.Neighbours(point))
      unsorted[next++] = {other, s};
  });
  const int count = 7 * leaders;
  // So many leaders are a plateau, which has no peak to follow.
  if (count > capacity) return {};
  team.Sort(unsorted, count, wishes);

  team.ForEach(poses.size.views, [&](int index) {
    const View& view = poses.views[index];
    const Wish start_of_view{{view.point.ring, view.point.view, -1}};
    int first = 0;
    for (int end = count; first < end;) {
      const int middle = (first + end) / 2;
      if (wishes[middle] < start_of_view) {
        first = middle + 1;
      } else {
        end = middle;
      }
    }
    for (int i = first; i < count && IsOnView(wishes[i], view.point); ++i) {
      if (i > first && wishes[i].point.turn == wishes[i - 1].point.turn) continue;
      uint64_t bits = 0;
      for (int s = view.first_orientation; s < view.end_orientation; ++s) {
        const Orientation& orientation = poses.orientations[s];
        if (orientation.turn != wishes[i].point.turn) continue;
        for (int cell = orientation.first_cell; cell < orientation.end_cell; ++cell) {
          bits |= ShiftBit(poses.shifts[cell].x, poses.shifts[cell].y);
        }
      }
      team.Or(wishes[i].present_shifts, bits);
    }
  });
  return {wishes, static_cast<size_t>(count)};
}

// Adds what is missing of a wish, and returns the shifts that are then present.
THAW_STEP inline uint64_t Grant(const Wish& wish, const Poses& poses, const float* cell_shares,
                                uint64_t present, PoseWriter& writer) {
  const Orientation& leader = poses.orientations[wish.leader];
  uint64_t required = 0;
  for (int cell = leader.first_cell; cell < leader.end_cell; ++cell) {
    if (cell_shares[cell] < 1) continue;
    const auto [x, y] = poses.shifts[cell];
    required |= ShiftBit(x, y);
    if (!wish.is_leader) continue;
    required |= ShiftBit(x - 1, y) | ShiftBit(x + 1, y) | ShiftBit(x, y - 1) | ShiftBit(x, y + 1);
  }
  if ((required & ~present) == 0) return present;
  // A slice costs far more than a cell, so one that is needed at all gets every shift nearby.
  for (int cell = leader.first_cell; cell < leader.end_cell; ++cell) {
    if (cell_shares[cell] < 1) continue;
    for (int i = 0; i < 9; ++i) {
      const int16_t x = poses.shifts[cell].x + i % 3 - 1;
      const int16_t y = poses.shifts[cell].y + i / 3 - 1;
      if ((present & ShiftBit(x, y)) == 0) writer.Add({x, y});
      present |= ShiftBit(x, y);
    }
  }
  return present;
}

// Adds and scores the missing neighbours of each model's leading cells: those within `depth` nats
// of its highest. Repeated until it returns false, this follows a peak out of the cells that a
// coarser level predicted for it.
template <class Team>
THAW_STEP bool Grow(Team& team, Frontier& frontier, const Lanes& depth, float smallest_share) {
  Lanes least = Lanes::Filled(HUGE_VALF);
  for (int lane = frontier.group->first_lane; lane < frontier.group->end_lane; ++lane) {
    least[lane] = std::max(frontier.largest_log_mass[lane] - depth[lane],
                           frontier.log_total[lane] + std::log(smallest_share));
  }
  team.LargestShares(frontier.masses(), least, team.work.cell_shares);
  const std::span<const Wish> wishes = ListWishes(team, frontier);
  const Poses before = frontier.poses;
  const Level level = frontier.level;
  const auto grant_view = [&](size_t first, PoseWriter& writer) {
    if (first > 0 && IsOnView(wishes[first - 1], wishes[first].point)) return;
    const View view = MakeView(team.space, level, wishes[first].point);
    writer.Open(view);
    uint64_t present = 0;
    for (size_t i = first; i < wishes.size() && IsOnView(wishes[i], view.point); ++i) {
      if (i == first || wishes[i].point.turn != wishes[i - 1].point.turn) {
        writer.Open(MakeOrientation(team, level, view, wishes[i].point.turn));
        present = wishes[i].present_shifts;
      }
      present = Grant(wishes[i], before, team.work.cell_shares, present, writer);
    }
  };
  team.Append(frontier.poses, wishes.size(), grant_view);
  if (frontier.poses.size.cells == before.size.cells) return false;
  Score(team, frontier, before.size, 0);
  return true;
}

}  // namespace thaw::search
