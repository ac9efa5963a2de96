#pragma once

// Clouds of points that stand for a map's density. Each takes voxels in Z-order with positive
// weights, and gives points in much the same order, with the same total weight.

#include "worker/compute/point_set.h"
#include "worker/stages/domains/clean.h"
#include "worker/stages/sampling/random.h"

namespace thaw::domains {

using sampling::Random;

// The centres of weighted k-means, each with its cluster's weight. There are at most `count`.
PointSet KMeansCloud(const PointSet& voxels, int count, Random& random);

// A topology-representing network (neural gas) of equal weights. At each of 8 · count steps a
// voxel q is drawn by weight, and the point w that is k-th nearest to it, from 0, moves by
// η·exp(−k/λ)·(q − w). η falls geometrically from 0.3 to 0.05, and λ from 0.005 · count to 0.5.
PointSet NetworkCloud(const PointSet& voxels, int count, Random& random);

// The side of the cube that each of `count` points stands for, in Å.
float Spacing(const CleanMap& map, int count);

}  // namespace thaw::domains
