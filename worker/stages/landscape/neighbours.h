#pragma once

// The particles about a point of the coordinates' space.

#include <span>
#include <vector>

#include "worker/stages/landscape/density.h"

namespace thaw::landscape {

// The paper's δ: the mean squared distance to the 100 nearest particles.
double NeighbourDistance2(const PointSet& particles, std::span<const float> point);

// The point at a place on the grid. Directions that the grid lacks take the mean of the particles
// that are nearest on it. `projected` is ProjectAll of them.
std::vector<float> Lift(const Grid& grid, const PointSet& particles, const PointSet& projected,
                        const Place& place);
PointSet ProjectAll(const Grid& grid, const PointSet& particles);

// Weights for a volume by kernel regression. With z a particle's unbiased coordinates, Σ their
// covariance and h the density's smoothing, D = (z − point)ᵀ (Σ + h²)⁻¹ (z − point), and the weight
// is 1 − D / t where that is positive. Thread-safe.
class RegressionKernel {
 public:
  // `embedding` must outlive this.
  RegressionKernel(const Embedding& embedding, const Density& density);

  // D for every `stride`th particle.
  std::vector<float> Distances(std::span<const float> point, int stride = 1) const;

  // Input rows, ascending, and their weights, with t set so that there are about `count`.
  std::vector<std::pair<int, float>> Weights(std::span<const float> point, int count) const;

 private:
  const Embedding& embedding_;
  std::vector<float> metrics_;  // Each particle's matrix; none without covariances.
};

}  // namespace thaw::landscape
