#pragma once

// Models as points, which lie close together where the models look alike.

#include <span>
#include <vector>

#include "worker/stages/pack.h"

namespace thaw::many {

struct Points {
  int size() const { return values.size() / dimensions; }
  std::span<float> operator[](int64_t index) {
    return {&values[index * dimensions], size_t(dimensions)};
  }
  std::span<const float> operator[](int64_t index) const {
    return {&values[index * dimensions], size_t(dimensions)};
  }
  double SquaredDistance(int a, int b) const;

  int64_t dimensions = 0;
  std::vector<float> values;
};
THAW_FIELDS(Points, dimensions, values)

// Sorts the members along the line between two of them that are far apart. Returns how many lie
// before its middle, which is 0 only if they all coincide.
int SortAlongLength(const Points& points, std::span<int> members);

// Divides the members into as few compact groups of at most `size` as will hold them.
std::vector<std::vector<int>> CompactGroups(const Points& points, std::vector<int> members,
                                            int size);

// The models as the particles see them: the columns of `logs`, which is particles × models, with
// each row centred, and hashed into a few hundred dimensions.
Points ColumnPoints(std::span<const double> logs, int models);

}  // namespace thaw::many
