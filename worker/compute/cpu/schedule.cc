#include "worker/compute/cpu/schedule.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace thaw::cpu {
namespace {

// The unfinished orientations, in ascending order of a key below `keys`.
std::vector<int> SortedBy(const PoseBatch& batch, int PoseBatch::Orientation::* key, int keys) {
  const std::span unfinished = std::span(batch.orientations).subspan(batch.finished_orientations);
  std::vector<int> next(keys + 1);
  for (const PoseBatch::Orientation& orientation : unfinished) ++next[orientation.*key + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  std::vector<int> order(unfinished.size());
  for (size_t i = 0; i < unfinished.size(); ++i) {
    order[next[unfinished[i].*key]++] = batch.finished_orientations + i;
  }
  return order;
}

}  // namespace

Schedule::Schedule(const PoseBatch& batch) {
  std::vector<int> turn_of_orientation(batch.orientations.size());
  std::vector<int> variant_of_cell(batch.shift_of_cell.size());
  std::vector<int> variant_of_shift(batch.shifts.size(), -1);
  int previous = -1;
  int first_variant = 0;
  for (const int index : SortedBy(batch, &PoseBatch::Orientation::turn, batch.turns)) {
    const PoseBatch::Orientation& orientation = batch.orientations[index];
    if (std::exchange(previous, orientation.turn) != orientation.turn) {
      const float psi = (orientation.turn + 0.5) * 2 * kPi / batch.turns;
      turns.push_back({std::cos(psi), std::sin(psi)});
      first_variant = variant_shifts.size();
    }
    turn_of_orientation[index] = turns.size() - 1;
    for (int cell = orientation.first_cell; cell < orientation.end_cell(); ++cell) {
      int& variant = variant_of_shift[batch.shift_of_cell[cell]];
      if (variant < first_variant) {
        variant = variant_shifts.size();
        variant_shifts.push_back(batch.shifts[batch.shift_of_cell[cell]]);
      }
      variant_of_cell[cell] = variant;
    }
    turns.back().variants_end = variant_shifts.size();
  }

  // The views point into these, so they must not move.
  norms_.reserve(batch.orientations.size());
  cells_.reserve(batch.shift_of_cell.size());
  for (const int index : SortedBy(batch, &PoseBatch::Orientation::view, batch.views.size())) {
    const PoseBatch::Orientation& orientation = batch.orientations[index];
    if (views.empty() || views.back().view != orientation.view) {
      views.push_back({orientation.view,
                       {norms_.data() + norms_.size(), 0},
                       {cells_.data() + cells_.size(), 0}});
    }
    norms_.push_back({index, turn_of_orientation[index]});
    for (int cell = orientation.first_cell; cell < orientation.end_cell(); ++cell) {
      cells_.push_back({cell, turn_of_orientation[index], variant_of_cell[cell]});
    }
    View& view = views.back();
    view.norms = {view.norms.data(), view.norms.size() + 1};
    view.cells = {view.cells.data(), view.cells.size() + orientation.cell_count};
  }
}

}  // namespace thaw::cpu
