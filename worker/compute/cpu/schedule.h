#pragma once

#include <span>
#include <vector>

#include "worker/compute/lanes.h"

namespace thaw::cpu {

// A batch's unfinished poses, arranged so that each view is cut once, and each variant of the
// image (a turn with a shift) is made once.
class Schedule {
 public:
  struct Turn {
    float cos, sin;
    size_t variants_end;
  };
  // `turn` indexes `turns` in these.
  struct Norm {
    int orientation, turn;
  };
  struct Cell {
    int cell, turn, variant;
  };
  struct View {
    int view;
    std::span<const Norm> norms;
    std::span<const Cell> cells;
  };

  explicit Schedule(const PoseBatch& batch);
  Schedule(const Schedule&) = delete;
  Schedule& operator=(const Schedule&) = delete;

  std::vector<Turn> turns;
  std::vector<Shift> variant_shifts;
  std::vector<View> views;

 private:
  std::vector<Norm> norms_;
  std::vector<Cell> cells_;
};

}  // namespace thaw::cpu
