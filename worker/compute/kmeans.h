#pragma once

// Weighted k-means, and the distance searches under it. All run on the calling thread.

#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "worker/compute/point_set.h"

namespace thaw {

// From `query` to each point. `squared` has the points' padded size.
void SquaredDistances(const PointSet& points, std::span<const float> query,
                      std::span<float> squared);

struct Assignment {
  std::vector<int> labels;  // Of each point's nearest centre.
  std::vector<float> squared_distances;
};

Assignment NearestCentres(const PointSet& points, const PointSet& centres);

// k-means++ (Arthur and Vassilvitskii), from numbers that are uniform in [0, 1).
PointSet SeedCentres(const PointSet& points, int count, absl::FunctionRef<double()> uniform);

struct Clusters {
  PointSet centres;  // Each is its cluster's mean and has its weight, which may be zero.
  std::vector<int> labels;
  double inertia = 0;  // Σ weight · squared distance, before the centres' last move.
};

// Lloyd's iteration, until it gains less than 0.01% of the inertia.
Clusters RefineCentres(const PointSet& points, PointSet centres, int max_iterations);

}  // namespace thaw
