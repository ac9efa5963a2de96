#pragma once

// A set of cells. A cell is a view, a turn in the image plane and a shift. Only a view needs a
// slice of the models, which costs as much as fifty cells: turns and shifts are applied to the
// image.

#include "worker/compute/search/space.h"

namespace thaw::search {

struct View {
  RotationLattice::Point point;  // Its turn is unused.
  Rotation rotation;
  float log_weight = 0;  // The part of an orientation's that its turn does not change.
  int first_orientation = 0;
  int end_orientation = 0;
};

struct Orientation {
  int turn = 0;
  float cos = 0, sin = 0;  // Of the turn.
  float log_weight = 0;    // Prior of the orientation's cell, times the area of a shift's cell.
  int view = 0;
  int first_cell = 0;
  int end_cell = 0;
};

// Each view's orientations are consecutive, and so are each orientation's cells. A view or an
// orientation may be listed again, with other cells.
struct Poses {
  View* views = nullptr;
  Orientation* orientations = nullptr;
  ShiftPoint* shifts = nullptr;  // Per cell.
  Counts size;
};

// Adds cells from a given place on. A view or an orientation that gets none takes no room. Past the
// limit it only counts.
class PoseWriter {
 public:
  THAW_HOST_DEVICE PoseWriter(const Poses& to, const Counts& start, const Counts& limit)
      : to_(to), end_(start), limit_(limit) {}

  THAW_HOST_DEVICE const Counts& end() const { return end_; }

  THAW_HOST_DEVICE void Open(const View& view) {
    view_ = view;
    view_is_new_ = true;
  }
  THAW_HOST_DEVICE void Open(const Orientation& orientation) {
    orientation_ = orientation;
    orientation_is_new_ = true;
  }

  // Returns whether the cell was written.
  THAW_HOST_DEVICE bool Add(ShiftPoint shift) {
    if (orientation_is_new_) AddOrientation();
    const int cell = end_.cells++;
    if (!writing_ || cell >= limit_.cells) return false;
    to_.shifts[cell] = shift;
    to_.orientations[end_.orientations - 1].end_cell = end_.cells;
    return true;
  }

 private:
  THAW_HOST_DEVICE void AddOrientation() {
    end_.views += view_is_new_;
    ++end_.orientations;
    writing_ = end_.Within(limit_);
    if (writing_) {
      view_.first_orientation = end_.orientations - 1;
      if (view_is_new_) to_.views[end_.views - 1] = view_;
      to_.views[end_.views - 1].end_orientation = end_.orientations;
      orientation_.view = end_.views - 1;
      orientation_.first_cell = end_.cells;
      to_.orientations[end_.orientations - 1] = orientation_;
    }
    view_is_new_ = orientation_is_new_ = false;
  }

  Poses to_;
  Counts end_;
  Counts limit_;
  View view_;
  Orientation orientation_;
  bool view_is_new_ = false;
  bool orientation_is_new_ = false;
  bool writing_ = false;
};

}  // namespace thaw::search
