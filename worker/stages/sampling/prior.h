#pragma once

// The prior on free energies G, in kT: a mean, plus a smooth part, plus a random walk. The last two
// are Gaussian, with independent terms
//
//   G = mean + Σ_j c_j basis_j,    c_j ~ Normal(0, v_j)
//   v_j = a² ((1 + Ω² ℓ²) / (1 + ω_j² ℓ²))² + w²
//
// Lengths are in units of the whole set of nodes, and the basis is such that v_j = 1 gives a
// Brownian motion: nodes a distance d apart differ by √d. The smooth part's slope stays correlated
// over a length ℓ, and has the amplitude a at the frequency Ω of a typical well. The walk stands
// for detail that the images cannot resolve, without which the intervals miss sharp profiles. None
// of a, ℓ and w refers to the nodes, so more nodes only add finer terms. All three are inferred.

#include <vector>

#include "worker/stages/sampling/node_spacing.h"

namespace thaw::sampling {

struct Prior {
  int nodes() const { return mean_kt.size(); }
  int terms() const { return frequencies.size(); }

  std::vector<double> mean_kt;
  std::vector<double> basis;        // Terms × nodes.
  std::vector<double> frequencies;  // ω_j, in radians over the whole set.
};

// For M nodes from s = 0 to 1. The terms are s − ½ and √2 sin(π j s) / ω_j for j from 1 to M − 2,
// with ω_j = 2 (M−1) sin(π j / 2(M−1)). The mean makes populations proportional to the widths, so
// what is sampled is G less their logarithms.
Prior PathPrior(const NodeSpacing& spacing);
inline Prior PathPrior(int nodes) { return PathPrior(NodeSpacing(nodes)); }

}  // namespace thaw::sampling
