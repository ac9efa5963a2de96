#pragma once

// A frontier's first cells, on the space's first level and not yet scored.

#include "worker/compute/search/frontier.h"

namespace thaw::search {

template <class Team>
THAW_TEAM void Reset(Team& team, Frontier& frontier) {
  team.Once([&] {
    frontier.level = team.space.first_level;
    frontier.chunks = 0;
    frontier.poses.size = {};
    frontier.log_settled = frontier.log_total = frontier.highest_log_total =
        Lanes::Filled(-HUGE_VALF);
    for (Hypothesis& hypothesis : frontier.best) hypothesis = {};
  });
}

THAW_STEP inline float LogSumOfLanes(const Lanes& logs) {
  float total = -HUGE_VALF;
  for (const float value : logs) total = LogAddExp(total, value);
  return total;
}

// The first level is scored without the prior on the axis, which differs from image to image.
template <class Team>
THAW_STEP std::span<const Lanes> WithAxisPrior(Team& team, std::span<const Lanes> log_row_mass) {
  if (team.brief.axis.is_uniform()) return log_row_mass;
  const Space& space = team.space;
  const RotationLattice lattice = space.first_level.rotations;
  team.ForEach(log_row_mass.size(), [&](int row) {
    const size_t first_view = row / lattice.turns() * kLanes;
    float log_prior = 0;
    for (int lane = 0, ring = -1; lane < kLanes; ++lane) {
      const size_t view = std::min(first_view + lane, space.first_views.size() - 1);
      if (space.first_views[view].ring != ring) {
        ring = space.first_views[view].ring;
        log_prior =
            team.brief.axis.LogDensity(lattice.Tilt(ring), lattice.Psi(row % lattice.turns()));
      }
      team.work.log_row_mass[row][lane] = log_row_mass[row][lane] + log_prior;
    }
  });
  return {team.work.log_row_mass, log_row_mass.size()};
}

// Cells settle for being low under the group's mean, which says less of a model that is far from
// it. At the mean's mass they would underrate the ends of every group by some 5%, and faint
// particles would show a barrier between groups. So a sample of the settled rows is scored for each
// model.
//
// `log_left` is each row's settled mass, and lay_rest(view, row, writer) adds those cells.
template <class Team, class LayRest>
THAW_TEAM void ResolveSettled(Team& team, Frontier& frontier, std::span<const Lanes> log_left,
                              float samples, const LayRest& lay_rest) {
  constexpr float kFewestSamples = 4;
  if (!(samples >= kFewestSamples)) return;
  const Space& space = team.space;
  const int turns = space.first_level.rotations.turns();
  const float log_settled = frontier.log_settled[0];
  Lanes* chances = team.work.row_chances;
  team.Shares(log_left, log_settled - std::log(samples), chances);
  const auto is_sampled = [&](int row, int lane) {
    // Multiples of the golden ratio spread the sample evenly.
    const uint32_t fraction = (lane * log_left.size() + row + 1) * 0x9e3779b9U;
    return (fraction >> 8) * 0x1p-24F < chances[row][lane] && chances[row][lane] > 1e-6F;
  };
  const float sampled_share = team.Reduce(
      log_left.size(), 0.0F,
      [&](int row) {
        float share = 0;
        for (int lane = 0; lane < kLanes; ++lane) {
          if (is_sampled(row, lane))
            share += std::exp(log_left[row][lane] - log_settled) / chances[row][lane];
        }
        return share;
      },
      [](float a, float b) { return a + b; });

  const Counts kept = frontier.poses.size;
  team.Append(frontier.poses, space.first_views.size(), [&](int index, PoseWriter& writer) {
    const int lane = index % kLanes, first_row = index / kLanes * turns;
    View view{.log_weight = NAN};
    for (int turn = 0; turn < turns; ++turn) {
      if (!is_sampled(first_row + turn, lane)) continue;
      if (std::isnan(view.log_weight)) {
        view = MakeView(space, space.first_level, space.first_views[index]);
        writer.Open(view);
      }
      Orientation orientation = MakeOrientation(team, space.first_level, view, turn);
      orientation.log_weight -= std::log(chances[first_row + turn][lane] * sampled_share);
      writer.Open(orientation);
      lay_rest(index, first_row + turn, writer);
    }
  });
  const size_t cells = frontier.poses.size.cells - kept.cells;
  if (cells == 0) return;
  team.Once([&] { frontier.chunks = space.first_chunks; });
  team.Score(frontier, kept, 0);
  const LogSum resolved = team.SumLanes({frontier.log_mass + kept.cells, cells});
  team.Once([&] {
    frontier.log_settled = resolved.total;
    frontier.poses.size = kept;
    frontier.chunks = 0;
  });
}

// Keeps the cells that the pruning asks for, and settles the rest.
// False if they do not fit.
template <class Team>
THAW_STEP bool StartGlobal(Team& team, Frontier& frontier, const FirstScores& scores,
                           const Pruning& pruning, float settled_samples) {
  // Terms this far under their sum are not worth an exponential.
  constexpr float kNegligibleNats = 12;
  const Space& space = team.space;
  const Level level = space.first_level;
  const int turns = level.rotations.turns();
  const int shifts = space.first_shifts.size();
  const int rows = space.first_rows();
  const std::span<const Lanes> row_masses = WithAxisPrior(team, scores.log_row_mass);

  // The highest orientation is refined however flat the posterior, so that there is a best pose.
  const LogSum all = team.SumLanes(row_masses);
  int peak_lane = 0;
  for (int lane = 1; lane < kLanes; ++lane) {
    if (all.largest[lane] > all.largest[peak_lane]) peak_lane = lane;
  }
  const float peak = all.largest[peak_lane];
  const int peak_row = team.Reduce(
      rows, rows, [&](int row) { return row_masses[row][peak_lane] < peak ? rows : row; },
      [](int a, int b) { return std::min(a, b); });

  const float reference = LogSumOfLanes(all.total) - pruning.margin;
  Lanes* row_shares = team.work.per_row;
  float* view_shares = team.work.view_shares;
  team.Shares(row_masses, reference, row_shares);
  team.ForEach(rows / turns, [&](int block) {
    Lanes sum{};
    for (int row = block * turns; row < (block + 1) * turns; ++row) {
      for (int lane = 0; lane < kLanes; ++lane) sum[lane] += row_shares[row][lane];
    }
    for (int lane = 0; lane < kLanes; ++lane) view_shares[block * kLanes + lane] = sum[lane];
  });
  const float cut_off = CutOff(team, view_shares, space.first_views.size(), pruning);
  // An orientation brings about sixteen shifts at most.
  const Pruning by_count{.smallest_share = pruning.cell_cost * cut_off,
                         .most_views = pruning.most_cells / 16};
  const float least =
      reference + std::log(CutOff(team, row_shares->data(), rows * kLanes, by_count));

  Lanes* log_left = team.work.per_row;
  team.ForEach(rows, [&](int row) { log_left[row] = row_masses[row]; });
  // The mass from which on a row's cells are kept.
  const auto least_in = [&](int view, int row) {
    const int lane = view % kLanes;
    if (row == peak_row && lane == peak_lane)
      return std::min(least, peak - std::log(2.0F * shifts));
    return view_shares[view] >= cut_off && row_masses[row][lane] >= least ? least : HUGE_VALF;
  };
  const auto lay_view = [&](int index, PoseWriter& writer) {
    const int lane = index % kLanes;
    const int first_row = index / kLanes * turns;
    if (view_shares[index] < cut_off && !(lane == peak_lane && peak_row / turns == index / kLanes))
      return;
    const View view = MakeView(space, level, space.first_views[index]);
    writer.Open(view);
    for (int row = first_row; row < first_row + turns; ++row) {
      const float log_row_mass = row_masses[row][lane];
      const float least_here = least_in(index, row);
      if (least_here == HUGE_VALF) continue;
      writer.Open(MakeOrientation(team, level, view, row - first_row));
      const float log_prior = log_row_mass - scores.log_row_mass[row][lane];
      float left = 0;
      for (int shift = 0; shift < shifts; ++shift) {
        const float value = scores.LogMass(row, shift, lane) + log_prior;
        if (value >= least_here) {
          writer.Add(space.first_shifts[shift]);
        } else if (value > log_row_mass - kNegligibleNats) {
          left += std::exp(value - log_row_mass);
        }
      }
      log_left[row][lane] = log_row_mass + std::log(left);
    }
  };
  if (!team.Append(frontier.poses, space.first_views.size(), lay_view)) return false;
  const LogSum left = team.SumLanes({log_left, static_cast<size_t>(rows)});
  team.Once([&] {
    frontier.log_settled = Lanes::Filled(LogSumOfLanes(left.total));
    if (team.brief.draws > 0) DrawFromFirstLevel(team, frontier, scores, log_left);
  });
  if (frontier.group->end_lane - frontier.group->first_lane == 1) return true;
  const auto lay_rest = [&](int view, int row, PoseWriter& writer) {
    const int lane = view % kLanes;
    const float log_prior = row_masses[row][lane] - scores.log_row_mass[row][lane];
    for (int shift = 0; shift < shifts; ++shift) {
      const float value = scores.LogMass(row, shift, lane) + log_prior;
      if (value < least_in(view, row) && value > log_left[row][lane] - kNegligibleNats / 2)
        writer.Add(space.first_shifts[shift]);
    }
  };
  const float settled_share = std::exp(frontier.log_settled[0] - reference - pruning.margin);
  ResolveSettled(team, frontier, {log_left, static_cast<size_t>(rows)},
                 settled_samples * settled_share, lay_rest);
  return true;
}

// Every cell within reach of one centre of the prior, and nearest to it. The space's capacity
// allows for them.
template <class Team>
THAW_STEP void StartLocal(Team& team, Frontier& frontier, int mate) {
  const Space& space = team.space;
  const Level level = space.first_level;
  const RotationLattice& lattice = level.rotations;
  const Rotation centre = team.centres()[mate];
  const float reach = std::fmin(kLocalReach * space.local_sigma_radians, kPi);
  const float cosine = std::cos(reach);
  const float tilt = std::acos(std::min(std::max(centre.z.z, -1.0F), 1.0F));
  const int first_ring = std::max<int>(0, (tilt - reach) / lattice.spacing_radians());
  const int end_ring =
      std::min<int>(lattice.rings(), (tilt + reach) / lattice.spacing_radians() + 1);
  const int slots_per_ring = 2 * lattice.rings();
  const auto lay_view = [&](int slot, PoseWriter& writer) {
    const RotationLattice::Point point{first_ring + slot / slots_per_ring, slot % slots_per_ring};
    if (point.view >= lattice.ViewsOn(point.ring)) return;
    if (Dot(lattice.ViewOf(point).z, centre.z) < cosine) return;
    const View view = MakeView(space, level, point);
    writer.Open(view);
    for (int turn = 0; turn < lattice.turns(); ++turn) {
      const Rotation rotation = TurnInPlane(view.rotation, lattice.Psi(turn));
      const float distance2 = SquaredDistance(rotation, centre);
      bool is_own = distance2 <= 2 - 2 * cosine;
      for (const Rotation& other : team.centres()) {
        is_own = is_own &&
                 (&other == &team.centres()[mate] || SquaredDistance(rotation, other) >= distance2);
      }
      if (!is_own) continue;
      writer.Open(MakeOrientation(team, level, view, turn));
      for (const ShiftPoint shift : space.first_shifts) writer.Add(shift);
    }
  };
  team.Append(frontier.poses, (end_ring - first_ring) * slots_per_ring, lay_view);
}

}  // namespace thaw::search
