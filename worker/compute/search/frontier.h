#pragma once

// The steps that every frontier takes: scoring its cells, and letting some of them settle.

#include <bit>

#include "worker/compute/search/draws.h"
#include "worker/physics/log_sum.h"

namespace thaw::search {

// Which views stay on the frontier. Shares are of a model's mass.
struct Pruning {
  // For when too many cells were left for the next step.
  THAW_TEAM Pruning Harsher(int cells_left) const {
    Pruning harsher = *this;
    harsher.margin /= 2;
    harsher.most_cells = cells_left / 2;
    return harsher;
  }

  // A cell's centre may miss its peak by this many nats, so its share is raised by as much.
  float margin = 0;
  // The least important views settle until their shares add up to this…
  float settled_share = 0;
  // … and so does any view with a smaller share than this…
  float smallest_share = 0;
  // … and all but this many.
  int most_views = 0;
  // A cell costs this much beside its view, so it is worth keeping at that much smaller a share.
  float cell_cost = 0;
  int most_cells = 0;
};

THAW_STEP inline View MakeView(const Space& space, const Level& level,
                               const RotationLattice::Point& point) {
  View view{point, level.rotations.ViewOf(point)};
  // All rotations have the volume 8π², in radians cubed, and a Gaussian has (2π)^1.5 σ³.
  const float sigma = space.local_sigma_radians;
  const float density = space.is_local() ? 2 * std::sqrt(static_cast<float>(2 * kPi)) /
                                               (sigma * sigma * sigma) / space.mates.size()
                                         : space.ViewDensity(view.rotation.z);
  const float weight = level.rotations.Weight(point.ring);
  view.log_weight = std::log(
      weight * density * level.shift_spacing_angstrom * level.shift_spacing_angstrom + 1e-37F);
  return view;
}

THAW_STEP inline Orientation MakeOrientation(const Assignment& task, const Level& level,
                                             const View& view, int turn) {
  const float psi = level.rotations.Psi(turn);
  Orientation orientation{turn, std::cos(psi), std::sin(psi), view.log_weight};
  orientation.log_weight += task.brief.axis.LogDensity(level.rotations.Tilt(view.point.ring), psi);
  if (const float sigma = task.space.local_sigma_radians; sigma > 0) {
    const Rotation rotation = TurnInPlane(view.rotation, psi);
    float total = -HUGE_VALF;
    for (const Rotation& centre : task.centres()) {
      total = LogAddExp(total, -SquaredDistance(rotation, centre) / (2 * sigma * sigma));
    }
    orientation.log_weight += total;
  }
  return orientation;
}

// Adds `settling` to the settled mass, and sums the frontier's anew.
template <class Team>
THAW_STEP void UpdateTotals(Team& team, Frontier& frontier, const Lanes& settling) {
  const LogSum open = team.SumLanes(frontier.masses());
  team.ForEach(kLanes, [&](int lane) {
    frontier.largest_log_mass[lane] = open.largest[lane];
    frontier.log_settled[lane] = LogAddExp(frontier.log_settled[lane], settling[lane]);
    frontier.log_total[lane] = LogAddExp(frontier.log_settled[lane], open.total[lane]);
    frontier.highest_log_total[lane] =
        std::max(frontier.highest_log_total[lane], frontier.log_total[lane]);
  });
}

// Scores the poses past `from`, from a chunk on. Returns their largest log-likelihood.
template <class Team>
THAW_STEP float Score(Team& team, Frontier& frontier, const Counts& from, int first_chunk) {
  if (frontier.empty()) return -HUGE_VALF;
  const float peak = team.Score(frontier, from, first_chunk);
  UpdateTotals(team, frontier, Lanes::Filled(-HUGE_VALF));
  return peak;
}

// Brings the cells up to a band.
template <class Team>
THAW_TEAM float Extend(Team& team, Frontier& frontier, int chunks) {
  const int first_chunk = frontier.chunks;
  team.Once([&] { frontier.chunks = chunks; });
  return Score(team, frontier, {}, first_chunk);
}

// The share below which views settle, to a quarter of an octave.
template <class Team>
THAW_STEP float CutOff(Team& team, const float* shares, int count, const Pruning& pruning) {
  constexpr int kDroppedBits = 21;
  const float floor = std::max(pruning.smallest_share, 1e-12F);
  const uint32_t lowest_bin = std::bit_cast<uint32_t>(floor) >> kDroppedBits;
  const auto edge = [&](int bin) {
    return std::bit_cast<float>((lowest_bin + bin) << kDroppedBits);
  };
  int* counts = team.work.counters;
  team.ForEach(Workspace::kCounters, [&](int bin) { counts[bin] = 0; });
  const auto bin_or_settle = [&](int i) {
    if (shares[i] < floor) return shares[i];
    const uint32_t bin = (std::bit_cast<uint32_t>(shares[i]) >> kDroppedBits) - lowest_bin;
    team.Increment(counts[std::min<uint32_t>(bin, Workspace::kCounters - 1)]);
    return 0.0F;
  };
  float settled = team.Reduce(count, 0.0F, bin_or_settle, [](float a, float b) { return a + b; });
  int left = 0;
  for (int bin = 0; bin < Workspace::kCounters; ++bin) left += counts[bin];
  int bin = 0;
  for (; left > 0; left -= counts[bin++]) {
    settled += counts[bin] * (edge(bin) + edge(bin + 1)) / 2;
    if (left <= pruning.most_views && settled > pruning.settled_share) break;
  }
  // Shares are capped at one, so among those there is nothing to choose by.
  return std::min(std::max(edge(bin), floor), 0.99F);
}

template <class T>
THAW_TEAM void Swap(T& a, T& b) {
  const T held = a;
  a = b;
  b = held;
}

// Settles all but the cells that have these shares, as the workspace holds them.
template <class Team>
THAW_STEP void Keep(Team& team, Frontier& frontier, float least_view_share,
                    float least_cell_share) {
  Workspace& work = team.work;
  const Poses all = frontier.poses;
  team.Once([&] { work.spare_poses.size = {}; });
  team.Append(work.spare_poses, all.size.views, [&](int view, PoseWriter& writer) {
    if (!(work.view_shares[view] >= least_view_share)) return;
    writer.Open(all.views[view]);
    for (int s = all.views[view].first_orientation; s < all.views[view].end_orientation; ++s) {
      const Orientation orientation = all.orientations[s];
      writer.Open(orientation);
      for (int cell = orientation.first_cell; cell < orientation.end_cell; ++cell) {
        if (work.cell_shares[cell] >= least_cell_share && writer.Add(all.shifts[cell])) {
          work.cell_sources[writer.end().cells - 1] = cell;
          work.orientation_sources[writer.end().orientations - 1] = s;
        }
      }
    }
  });
  const Counts kept = work.spare_poses.size;
  if (kept.cells == 0) {
    team.ForEach(kLanes, [&](int lane) {
      int cell = 0;
      const float largest = frontier.largest_log_mass[lane];
      while (cell + 1 < all.size.cells && frontier.log_mass[cell][lane] < largest) ++cell;
      frontier.best[lane] = Describe(team.space, frontier, cell, lane);
    });
  }

  team.ForEach(kept.cells, [&](int cell) {
    Lanes& source = frontier.log_mass[work.cell_sources[cell]];
    work.spare_per_cell[cell] = source;
    source = Lanes::Filled(-HUGE_VALF);
  });
  const Lanes settling = team.SumLanes(frontier.masses()).total;
  if (team.brief.draws > 0) team.Once([&] { DrawFrom(team, frontier, settling); });
  team.Once([&] { Swap(frontier.log_mass, work.spare_per_cell); });
  team.ForEach(kept.cells, [&](int cell) {
    work.spare_per_cell[cell] = frontier.correlation[work.cell_sources[cell]];
  });
  team.ForEach(kept.orientations, [&](int s) {
    work.spare_per_orientation[s] = frontier.norm[work.orientation_sources[s]];
  });
  team.Once([&] {
    Swap(frontier.correlation, work.spare_per_cell);
    Swap(frontier.norm, work.spare_per_orientation);
    Swap(frontier.poses, work.spare_poses);
  });
  UpdateTotals(team, frontier, settling);
}

// `log_importance` is per lane; the shares of a model that matters less count for less.
template <class Team>
THAW_STEP void Prune(Team& team, Frontier& frontier, const Pruning& pruning,
                     const Lanes& log_importance) {
  if (frontier.empty()) return;
  Lanes reference = Lanes::Filled(HUGE_VALF);
  for (int lane = frontier.group->first_lane; lane < frontier.group->end_lane; ++lane) {
    reference[lane] = frontier.log_total[lane] - pruning.margin - log_importance[lane];
  }
  const Poses poses = frontier.poses;
  float* cell_shares = team.work.cell_shares;
  team.LargestShares(frontier.masses(), reference, cell_shares);
  team.ForEach(poses.size.views, [&](int view) {
    const int end = poses.orientations[poses.views[view].end_orientation - 1].end_cell;
    float share = 0;
    for (int cell = poses.orientations[poses.views[view].first_orientation].first_cell; cell < end;
         ++cell) {
      share += cell_shares[cell];
    }
    team.work.view_shares[view] = share;
  });
  const float cut_off = CutOff(team, team.work.view_shares, poses.size.views, pruning);
  float least = pruning.cell_cost * cut_off;
  if (poses.size.cells > pruning.most_cells) {
    least = CutOff(team, cell_shares, poses.size.cells,
                   {.smallest_share = least, .most_views = pruning.most_cells});
  }
  Keep(team, frontier, cut_off, least);
}

template <class Team>
THAW_TEAM void SettleAll(Team& team, Frontier& frontier) {
  team.Once([&] { frontier.log_unrefined = frontier.log_settled; });
  if (frontier.empty()) return;
  team.ForEach(frontier.poses.size.views, [&](int view) { team.work.view_shares[view] = 0; });
  Keep(team, frontier, 1, 1);
}

}  // namespace thaw::search
