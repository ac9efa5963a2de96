#pragma once

// Diffusion maps (Coifman and Lafon 2006) on a dense graph, with the density of the points divided
// out, and the bandwidth by the rule of Ferguson et al. (2010).

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/compute/manifolds.h"

namespace thaw::manifold {

// Squared distances between all pairs.
struct Distances {
  // Of the rows of a matrix.
  static absl::StatusOr<Distances> Euclidean(const Manifolds& loops, int count,
                                             std::span<const float> points);

  float* row(int64_t i) { return &values[i * count]; }
  const float* row(int64_t i) const { return &values[i * count]; }
  Distances Among(std::span<const int> points) const;

  int count = 0;
  AlignedVector<float> values;
};

// σ², where σ is 3 √(2 e^t) at the middle t of a tanh fitted to ln Σ exp(−D / 2 e^t).
double FergusonBandwidth2(const Distances& distances);

struct DiffusionMap {
  std::vector<float> measure;  // Of each point. It sums to 1.
  // The eigenfunctions ψ after the constant one, orthonormal in the measure, the slowest first.
  std::vector<std::vector<float>> coordinates;
  std::vector<double> eigenvalues;
};

// There must be more points than `dimensions`.
absl::StatusOr<DiffusionMap> Diffuse(const Manifolds& loops, const Distances& distances,
                                     int dimensions);

}  // namespace thaw::manifold
