#pragma once

// The search is written once, for a team: one CPU thread, or the threads of one CUDA block. All
// members run the same code on the same values, and change shared memory only inside these calls,
// each of which is a barrier before and after:
//
//   Once(body)                       One member calls body().
//   ForEach(count, body)             Calls body(i), in any order.
//   Reduce(count, start, term, op)   Combines term(i), in an order that never changes.
//   Append(poses, count, generate)   Adds, in order, what generate(i, PoseWriter&) writes. That may
//                                    be called twice. False if the cells exceed the capacity.
//   Sort(from, count, to)
//
// Shared memory must never point to a member's own variables, which on a GPU no other can reach.
// A body may also call Increment(counter), which returns the old value, and Or(bits, more). The
// heavy loops are each device's own:
//
//   SumLanes(values)                          A LogSum.
//   Shares(values, reference, shares)         min(1, exp(value − reference)).
//   LargestShares(values, reference, shares)  The same, but only each row's largest.
//   ScoreFirstLevel(group)                    FirstScores.
//   Score(frontier, from, first_chunk)        Adds the chunks from this one on to the sums of the
//                                             poses past `from`, or starts them at chunk 0. Fills
//                                             in their mass, and returns their top log-likelihood.

#include <cmath>
#include <cstddef>

#include "worker/compute/search/poses.h"
#include "worker/compute/search/tolerances.h"

#ifdef __CUDACC__
#define THAW_TEAM __device__
#else
#define THAW_TEAM
#endif
#define THAW_STEP THAW_TEAM THAW_OUT_OF_LINE

namespace thaw::search {

// A cell, for one model.
struct Hypothesis {
  THAW_HOST_DEVICE float SignalToNoise() const {
    return norm > 0 ? correlation / std::sqrt(norm) : 0;
  }

  int model = 0;  // Within the search space.
  Pose pose;      // The origin is relative to the centre of the shift prior.
  float correlation = 0;
  float norm = 0;
  float band_per_angstrom = 0;  // That the correlation and norm cover.
};

struct Peak {
  Hypothesis best;  // Of the most likely model.
  // The posterior's width in defocus, were it unknown, times π·wavelength; in Å².
  float focus_width_angstrom2 = 0;
};

// One group's integral over poses, for one image, part way through its refinement.
//
// The space of poses is always divided between the frontier, whose cells are still being refined,
// and the cells that have settled. A settled cell keeps the mass that it had, so none is cut. Its
// value lacks the finer detail, which under noise would multiply it by one on average.
struct Frontier {
  THAW_HOST_DEVICE bool empty() const { return poses.size.cells == 0; }
  THAW_HOST_DEVICE std::span<const Lanes> masses() const {
    return {log_mass, static_cast<size_t>(poses.size.cells)};
  }

  const Group* group;
  Level level;
  int chunks;  // That the sums cover.
  Poses poses;
  Lanes* norm;         // Per orientation.
  Lanes* correlation;  // Per cell.
  Lanes* log_mass;     // Per cell: likelihood times prior.

  Lanes largest_log_mass;
  Lanes log_settled;
  Lanes log_unrefined;  // What had settled before the last step.
  Lanes log_total;      // Settled or not.
  Lanes highest_log_total;
  std::array<Hypothesis, kLanes> best;  // Once all has settled.
};

// Every cell of the first level, against a group's mean. A row is one turn of sixteen views.
struct FirstScores {
  THAW_HOST_DEVICE float LogMass(int row, int shift, int lane) const {
    return log_mass[row * row_stride + shift * shift_stride + lane];
  }

  const float* log_mass;
  int64_t row_stride, shift_stride;
  std::span<const Lanes> log_row_mass;  // Summed over shifts.
  float peak_log_likelihood;
};

// Sums of a typical template's whitened power, from the origin to the end of a chunk.
struct Moments {
  float power, frequency2, frequency4, turn_power;
};

// An orientation that a leading one needs beside it.
struct Wish {
  THAW_HOST_DEVICE bool operator<(const Wish& other) const {
    if (point.ring != other.point.ring) return point.ring < other.point.ring;
    if (point.view != other.point.view) return point.view < other.point.view;
    if (point.turn != other.point.turn) return point.turn < other.point.turn;
    return leader != other.leader ? leader < other.leader : is_leader > other.is_leader;
  }

  RotationLattice::Point point;
  int leader = 0;
  bool is_leader = false;
  uint64_t present_shifts = 0;
};

// A team's memory. Steps swap the spare arrays with a frontier's.
struct Workspace {
  static constexpr int kCounters = 200;

  Frontier* frontiers;  // Per group.
  Moments* moments;     // Per chunk.
  Poses spare_poses;
  Lanes* spare_per_cell;
  Lanes* spare_per_orientation;
  Lanes* per_row;
  Lanes* row_chances;
  Lanes* log_row_mass;  // Of the first level, under a prior on the axis.
  Rotation* centres;    // Of a local search, per mate.
  int* cell_sources;
  int* orientation_sources;
  float* cell_shares;
  float* view_shares;
  Wish* wishes;  // Two lists, each as long as the capacity for views.
  int* counters;
  uint64_t random;
  float log_drawn_mass;
};

// Lays a workspace out in memory that is aligned to 64 bytes, and returns the bytes that it takes.
// With no memory, only counts them.
THAW_HOST_DEVICE inline size_t LayOut(const Space& space, char* memory, Workspace& work) {
  size_t used = 0;
  const auto take = [&]<class T>(T*& array, size_t count) {
    array = reinterpret_cast<T*>(memory == nullptr ? nullptr : memory + used);
    used += (count * sizeof(T) + 63) / 64 * 64;
  };
  const Counts& capacity = space.capacity;
  const auto take_poses = [&](Poses& poses) {
    take(poses.views, capacity.views);
    take(poses.orientations, capacity.orientations);
    take(poses.shifts, capacity.cells);
  };
  take(work.frontiers, space.groups.size());
  take(work.moments, space.chunks());
  take(work.counters, Workspace::kCounters);
  take(work.per_row, space.first_rows());
  take(work.row_chances, space.first_rows());
  take(work.log_row_mass, space.first_rows());
  take(work.centres, space.mates.size());
  take_poses(work.spare_poses);
  take(work.spare_per_cell, capacity.cells);
  take(work.spare_per_orientation, capacity.orientations);
  take(work.cell_sources, capacity.cells);
  take(work.orientation_sources, capacity.orientations);
  take(work.cell_shares, capacity.cells);
  take(work.view_shares, capacity.views + space.first_views.size() + kLanes);
  take(work.wishes, 2 * capacity.views);
  for (size_t index = 0; index < space.groups.size(); ++index) {
    Frontier unplaced;
    Frontier& frontier = memory == nullptr ? unplaced : work.frontiers[index];
    frontier.group = space.groups.data() + index;
    take_poses(frontier.poses);
    take(frontier.norm, capacity.orientations);
    take(frontier.correlation, capacity.cells);
    take(frontier.log_mass, capacity.cells);
  }
  return used;
}

inline size_t WorkspaceBytes(const Space& space) {
  Workspace unplaced;
  return LayOut(space, nullptr, unplaced);
}

inline constexpr int kMostDraws = 24;

// What is asked about one image.
struct Brief {
  Rotation prior_rotation;  // Of a local search.
  AxisPrior axis;
  Tolerances tolerances;
  int draws = 0;
  uint64_t seed = 0;
};

// What a team knows of its task. Each device's team derives from this.
struct Assignment {
  THAW_HOST_DEVICE std::span<const Rotation> centres() const {
    return {work.centres, space.mates.size()};
  }

  const Space& space;
  Workspace& work;
  const Brief& brief;
  const float* weight;  // The image's ImageSamples::weight.
  Hypothesis* draws;    // As many as the brief asks for.
};

}  // namespace thaw::search
