#include "worker/compute/cpu/schedule.h"

#include <array>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace thaw::cpu {
namespace {

// The indices from `first` up to `end`, in ascending order of a key below `keys`.
std::vector<int> SortedBy(int first, int end, int keys, const auto& key_of) {
  std::vector<int> next(keys + 1);
  for (int index = first; index < end; ++index) ++next[key_of(index) + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  std::vector<int> order(end - first);
  for (int index = first; index < end; ++index) order[next[key_of(index)]++] = index;
  return order;
}

}  // namespace

Schedule::Schedule(const search::Frontier& frontier, const search::Counts& from, SliceCache* cache)
    : cache(cache) {
  const search::Poses& poses = frontier.poses;
  const float step = frontier.level.shift_spacing_angstrom;
  std::vector<int> turn_of_orientation(poses.size.orientations - from.orientations);
  std::vector<int> variant_of_cell(poses.size.cells - from.cells);
  // The latest variant with each shift, if it checks out. A clash only costs a variant more.
  constexpr int kSide = 64;
  thread_local std::array<int, kSide * kSide> latest;
  std::vector<search::ShiftPoint> variants;
  int previous = -1;
  int first_variant = 0;
  for (const int index :
       SortedBy(from.orientations, poses.size.orientations, frontier.level.rotations.turns(),
                [&](int s) { return poses.orientations[s].turn; })) {
    const search::Orientation& orientation = poses.orientations[index];
    if (std::exchange(previous, orientation.turn) != orientation.turn) {
      turns.push_back({orientation.cos, orientation.sin});
      first_variant = variants.size();
    }
    turn_of_orientation[index - from.orientations] = turns.size() - 1;
    for (int cell = orientation.first_cell; cell < orientation.end_cell; ++cell) {
      const auto [x, y] = poses.shifts[cell];
      int& variant = latest[(y & (kSide - 1)) * kSide + (x & (kSide - 1))];
      if (variant < first_variant || variant >= std::ssize(variants) || variants[variant].x != x ||
          variants[variant].y != y) {
        variant = variants.size();
        variants.push_back({x, y});
      }
      variant_of_cell[cell - from.cells] = variant;
    }
    turns.back().variants_end = variants.size();
  }
  variant_shifts.reserve(variants.size());
  for (const auto [x, y] : variants) variant_shifts.push_back({x * step, y * step});

  // A view that is listed again joins its first listing.
  absl::flat_hash_map<std::pair<int, int>, int> first_listing(poses.size.views - from.views);
  std::vector<int> place(poses.size.views);
  for (int index = from.views; index < poses.size.views; ++index) {
    const RotationLattice::Point& point = poses.views[index].point;
    place[index] =
        first_listing.try_emplace({point.ring, point.view}, first_listing.size()).first->second;
  }
  // The views point into these, so they must not move.
  norms_.reserve(turn_of_orientation.size());
  cells_.reserve(variant_of_cell.size());
  for (const int index : SortedBy(from.views, poses.size.views, first_listing.size(),
                                  [&](int view) { return place[view]; })) {
    const search::View& listed = poses.views[index];
    if (place[index] == std::ssize(views)) {
      views.push_back({&listed.rotation,
                       cache != nullptr ? cache->KeyOf(listed.point) : 0,
                       {norms_.data() + norms_.size(), 0},
                       {cells_.data() + cells_.size(), 0}});
    }
    for (int s = listed.first_orientation; s < listed.end_orientation; ++s) {
      const search::Orientation& orientation = poses.orientations[s];
      const int turn = turn_of_orientation[s - from.orientations];
      norms_.push_back({s, turn});
      for (int cell = orientation.first_cell; cell < orientation.end_cell; ++cell) {
        cells_.push_back({cell, turn, variant_of_cell[cell - from.cells]});
      }
    }
    View& view = views.back();
    view.norms = {view.norms.data(), std::as_const(norms_).data() + norms_.size()};
    view.cells = {view.cells.data(), std::as_const(cells_).data() + cells_.size()};
  }
}

}  // namespace thaw::cpu
