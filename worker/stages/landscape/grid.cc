#include "worker/stages/landscape/grid.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/compute/gemm.h"

namespace thaw::landscape {

int Grid::Stride(int axis) const {
  return std::accumulate(sizes.begin() + (axis + 1), sizes.end(), 1, std::multiplies());
}

Place Grid::PlaceOf(int cell) const {
  Place place{};
  for (int a = 0; a < dimensions(); ++a) place[a] = first[a] + Along(a, cell) * steps[a];
  return place;
}

Place Grid::Project(std::span<const float> point) const {
  Place place{};
  for (size_t a = 0; a < axes.size(); ++a) {
    place[a] = std::inner_product(point.begin(), point.end(), axes[a].begin(), 0.0);
  }
  return place;
}

int Grid::CellOf(const Place& place) const {
  int cell = 0;
  for (int a = 0; a < dimensions(); ++a) {
    const double along = std::round((place[a] - first[a]) / steps[a]);
    if (along < 0 || along >= sizes[a]) return -1;
    cell = cell * sizes[a] + static_cast<int>(along);
  }
  return cell;
}

Place Grid::Clamped(Place place) const {
  for (int a = 0; a < dimensions(); ++a) {
    place[a] = std::clamp(place[a], first[a], first[a] + (sizes[a] - 1) * steps[a]);
  }
  return place;
}

double Grid::Interpolate(std::span<const float> values, const Place& place) const {
  std::array<int, 1 << kGridDimensions> corners{};
  std::array<double, 1 << kGridDimensions> weights{1};
  for (int a = 0; a < dimensions(); ++a) {
    const double along = std::clamp((place[a] - first[a]) / steps[a], 0.0, sizes[a] - 1.0);
    const int low = std::min<int>(along, sizes[a] - 2);
    for (int corner = 0, half = 1 << a; corner < half; ++corner) {
      corners[corner] = corners[corner] * sizes[a] + low;
      corners[corner + half] = corners[corner] + 1;
      weights[corner + half] = weights[corner] * (along - low);
      weights[corner] -= weights[corner + half];
    }
  }
  double sum = 0;
  for (int corner = 0; corner < 1 << dimensions(); ++corner) {
    sum += weights[corner] * values[corners[corner]];
  }
  return sum;
}

Blur::Blur(const Grid& grid, const Place& widths) : sizes_(grid.sizes) {
  for (int a = 0; a < grid.dimensions(); ++a) {
    const int size = sizes_[a];
    std::vector<double> profile(size);
    for (int i = 0; i < size; ++i) {
      // The cut keeps products over the axes clear of denormals.
      const double deviations = i * grid.steps[a] / widths[a];
      profile[i] = deviations < 5 ? std::exp(-deviations * deviations / 2) : 0;
    }
    const double total = 2 * std::reduce(profile.begin(), profile.end()) - 1;
    std::vector<float>& matrix = matrices_.emplace_back(size * size);
    for (int i = 0; i < size; ++i) {
      for (int j = 0; j < size; ++j) matrix[i * size + j] = profile[std::abs(i - j)] / total;
    }
  }
}

void Blur::Apply(std::vector<float>& values, std::vector<float>& scratch) const {
  scratch.resize(values.size());
  int64_t inner = values.size();
  for (size_t a = 0; a < sizes_.size(); ++a) {
    const int64_t size = sizes_[a];
    inner /= size;
    if (inner == 1) {
      Multiply(values.size() / size, size, size, values.data(), matrices_[a].data(),
               scratch.data());
    }
    for (size_t start = 0; inner > 1 && start < values.size(); start += size * inner) {
      Multiply(size, inner, size, matrices_[a].data(), &values[start], &scratch[start]);
    }
    values.swap(scratch);
  }
}

double Distance(const Place& a, const Place& b) {
  double squared = 0;
  for (int axis = 0; axis < kGridDimensions; ++axis) squared += std::pow(a[axis] - b[axis], 2);
  return std::sqrt(squared);
}

}  // namespace thaw::landscape
