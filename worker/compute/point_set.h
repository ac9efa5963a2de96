#pragma once

#include <cstddef>
#include <vector>

#include "worker/compute/aligned_vector.h"
#include "worker/physics/pose.h"

namespace thaw {

// Weighted points in any number of dimensions, stored axis by axis for vector instructions. Each
// array is padded with zeros to whole blocks.
class PointSet {
 public:
  static constexpr int kBlock = 16;

  PointSet() = default;
  // At the origin, with no weight.
  PointSet(int dimensions, int size)
      : dimensions_(dimensions), size_(size), values_((dimensions + 1) * padded_size()) {}

  int dimensions() const { return dimensions_; }
  int size() const { return size_; }
  size_t padded_size() const { return (static_cast<size_t>(size_) + kBlock - 1) / kBlock * kBlock; }

  float* axis(int index) { return values_.data() + index * padded_size(); }
  const float* axis(int index) const { return values_.data() + index * padded_size(); }
  float* weights() { return axis(dimensions_); }
  const float* weights() const { return axis(dimensions_); }

  std::vector<float> Point(int index) const {
    std::vector<float> point(dimensions_);
    for (int a = 0; a < dimensions_; ++a) point[a] = axis(a)[index];
    return point;
  }

  // Sets a point and its weight from another set's.
  void Copy(int index, const PointSet& from, int from_index) {
    for (int a = 0; a <= dimensions_; ++a) axis(a)[index] = from.axis(a)[from_index];
  }

  double TotalWeight() const {
    double total = 0;
    for (int i = 0; i < size_; ++i) total += weights()[i];
    return total;
  }

  // In three dimensions.
  Vector3 Position(int index) const { return {axis(0)[index], axis(1)[index], axis(2)[index]}; }
  void SetPosition(int index, const Vector3& position) {
    axis(0)[index] = position.x;
    axis(1)[index] = position.y;
    axis(2)[index] = position.z;
  }

 private:
  int dimensions_ = 0;
  int size_ = 0;
  AlignedVector<float> values_;
};

}  // namespace thaw
