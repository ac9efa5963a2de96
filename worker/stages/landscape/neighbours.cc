#include "worker/stages/landscape/neighbours.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/compute/kmeans.h"
#include "worker/compute/symmetric.h"

namespace thaw::landscape {
namespace {

constexpr int kNeighbours = 100;

// Squared distances, with the particles that they belong to, in no order.
std::vector<std::pair<float, int>> Neighbours(const PointSet& particles,
                                              std::span<const float> point) {
  std::vector<float> squared(particles.padded_size());
  SquaredDistances(particles, point, squared);
  std::vector<std::pair<float, int>> heap(std::min(kNeighbours, particles.size()), {INFINITY, 0});
  for (int i = 0; i < particles.size(); ++i) {
    if (squared[i] >= heap.front().first) continue;
    std::ranges::pop_heap(heap);
    heap.back() = {squared[i], i};
    std::ranges::push_heap(heap);
  }
  return heap;
}

}  // namespace

double NeighbourDistance2(const PointSet& particles, std::span<const float> point) {
  const std::vector<std::pair<float, int>> near = Neighbours(particles, point);
  double sum = 0;
  for (const auto& [squared, particle] : near) sum += squared;
  return sum / near.size();
}

PointSet ProjectAll(const Grid& grid, const PointSet& particles) {
  PointSet projected(kGridDimensions, particles.size());
  for (int i = 0; i < particles.size(); ++i) {
    const Place place = grid.Project(particles.Point(i));
    for (int a = 0; a < kGridDimensions; ++a) projected.axis(a)[i] = place[a];
  }
  return projected;
}

std::vector<float> Lift(const Grid& grid, const PointSet& particles, const PointSet& projected,
                        const Place& place) {
  std::vector<float> point(particles.dimensions());
  if (particles.dimensions() > grid.dimensions()) {
    const auto near = Neighbours(projected, std::vector<float>(place.begin(), place.end()));
    for (const auto& [squared, i] : near) {
      for (size_t a = 0; a < point.size(); ++a) point[a] += particles.axis(a)[i] / near.size();
    }
  }
  const Place has = grid.Project(point);
  for (int k = 0; k < grid.dimensions(); ++k) {
    for (size_t a = 0; a < point.size(); ++a) point[a] += (place[k] - has[k]) * grid.axes[k][a];
  }
  return point;
}

RegressionKernel::RegressionKernel(const Embedding& embedding, const Density& density)
    : embedding_(embedding), metrics_(embedding.covariances.size()) {
  if (metrics_.empty()) return;
  const int size = embedding.dimensions();
  const double width = std::ranges::max(density.smoothing);
#pragma omp parallel for
  for (int i = 0; i < embedding.size(); ++i) {
    std::vector<double> spread(embedding.Covariance(i).begin(), embedding.Covariance(i).end());
    for (int a = 0; a < size; ++a) spread[a * size + a] += width * width;
    std::ranges::copy(Inverse(EigenSystemOf(spread)), &metrics_[i * spread.size()]);
  }
}

std::vector<float> RegressionKernel::Distances(std::span<const float> point, int stride) const {
  const PointSet& particles = embedding_.unbiased;
  const size_t size = particles.dimensions();
  std::vector<float> distances(metrics_.empty() ? particles.padded_size() : particles.size());
  if (metrics_.empty()) SquaredDistances(particles, point, distances);
  std::vector<float> offset(size);
  int count = 0;
  for (int i = 0; i < particles.size(); i += stride) {
    float distance = distances[i];
    for (size_t a = 0; a < size; ++a) offset[a] = particles.axis(a)[i] - point[a];
    for (size_t a = 0; a < size && !metrics_.empty(); ++a) {
      const float* row = &metrics_[(i * size + a) * size];
      distance += offset[a] * std::inner_product(offset.begin(), offset.end(), row, 0.0F);
    }
    distances[count++] = distance;
  }
  distances.resize(count);
  return distances;
}

std::vector<std::pair<int, float>> RegressionKernel::Weights(std::span<const float> point,
                                                             int count) const {
  const PointSet& particles = embedding_.unbiased;
  const std::vector<float> distances = Distances(point);
  std::vector<float> sorted = distances;
  const auto edge = sorted.begin() + std::min(count, particles.size() - 1);
  std::ranges::nth_element(sorted, edge);
  // A little beyond, in case many particles lie exactly there.
  const float threshold = 1.001F * *edge + 1e-30F;
  std::vector<std::pair<int, float>> weights;
  for (int i = 0; i < particles.size(); ++i) {
    if (distances[i] < threshold)
      weights.emplace_back(embedding_.rows[i], 1 - distances[i] / threshold);
  }
  return weights;
}

}  // namespace thaw::landscape
