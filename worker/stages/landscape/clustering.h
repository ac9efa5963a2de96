#pragma once

// k-means on the coordinates, with the number of centres by the elbow rule.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "worker/compute/kmeans.h"

namespace thaw::landscape {

struct Clustering {
  Clusters clusters;             // In order of the first coordinate. None is empty.
  std::vector<double> inertias;  // Mean squared distance to 1, 2, … centres, if the rule was used.
};

Clustering ClusterPoints(const PointSet& points, std::optional<int> count, uint64_t seed);

// The number of centres after which gains fall off most sharply, as they do for distinct clusters.
// If they nowhere do, the point of the curve that is furthest below its chord.
int Elbow(std::span<const double> inertias);

}  // namespace thaw::landscape
