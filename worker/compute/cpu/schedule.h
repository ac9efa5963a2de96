#pragma once

#include <span>
#include <vector>

#include "worker/compute/search/team.h"
#include "worker/compute/slice_cache.h"

namespace thaw::cpu {

// A frontier's poses past `from`, arranged so that each view is cut once, and each variant of the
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
    const Rotation* rotation;
    int cache_key;
    std::span<const Norm> norms;
    std::span<const Cell> cells;
  };

  // `cache` may be null.
  Schedule(const search::Frontier& frontier, const search::Counts& from, SliceCache* cache);
  Schedule(const Schedule&) = delete;
  Schedule& operator=(const Schedule&) = delete;

  SliceCache* cache;
  std::vector<Turn> turns;
  std::vector<Shift> variant_shifts;
  std::vector<View> views;

 private:
  std::vector<Norm> norms_;
  std::vector<Cell> cells_;
};

}  // namespace thaw::cpu
