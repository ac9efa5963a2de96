#pragma once

// The sliced 2-Wasserstein distance between masses in space, each scaled to one:
//
//   SW² = mean over directions θ of ∫₀¹ (F_θ⁻¹(s) − G_θ⁻¹(s))² ds,
//
// where F and G are the distributions of the projections on θ. That is a Euclidean distance between
// quantile functions, so each mass is projected once, however many others it is compared with. A
// fine histogram takes the place of a sort, and each function is kept as its means over cells of s
// that narrow towards the tails.

#include <span>
#include <vector>

#include "worker/compute/point_set.h"

namespace thaw {

// `mass` has weights that are not negative, nor all zero. `directions` are unit vectors.
std::vector<float> SlicedQuantiles(const PointSet& mass, std::span<const Vector3> directions);

// Between two results of SlicedQuantiles for the same directions.
double SlicedDistance(std::span<const float> first, std::span<const float> second);

}  // namespace thaw
