#pragma once

// What the draws say about the profile. Each quantity is computed in every draw and then
// summarised, so that its interval includes the correlations between nodes.

#include <cstdint>
#include <vector>

#include "worker/stages/sampling/draws.h"
#include "worker/stages/sampling/node_spacing.h"

namespace thaw::sampling {

struct Estimate {
  double mean = 0, q05 = 0, q95 = 0;
};

Estimate Summarise(std::vector<double> draws);

// Turns draws of G into draws of the populations. Without widths, all are equal.
Draws Populations(Draws draws, std::span<const double> log_width = {});

// A node that is expected to hold fewer particles than this counts as empty.
inline constexpr double kEmptyParticles = 3;

struct Node {
  double s;  // Along the path, from 0 to 1.
  Estimate energy_kt;
  Estimate population;
};

// A minimum of the mean profile that a credible barrier parts from its neighbours. Its basin runs
// to the tops of those barriers, or to the ends of the path.
struct Well {
  int node;
  Estimate s;           // Of the basin's lowest node.
  Estimate energy_kt;   // Of `node`, above the deepest well's.
  Estimate population;  // Of the basin.
};

// The highest node of the mean profile between two neighbouring wells.
struct Barrier {
  int node;
  Estimate forward_kt;   // Above the well at the smaller s.
  Estimate backward_kt;  // Above the other.
  // Hardly a particle sits at the top. The data then set only a lower bound; the rest is the
  // prior's.
  bool empty;
};

struct Landscape {
  std::vector<Node> nodes;
  std::vector<Well> wells;        // In path order. There is at least one.
  std::vector<Barrier> barriers;  // One fewer.
};

Landscape DescribeLandscape(const Draws& profiles, int64_t particles, const NodeSpacing& spacing);
inline Landscape DescribeLandscape(const Draws& profiles, int64_t particles) {
  return DescribeLandscape(profiles, particles, NodeSpacing(profiles.quantities));
}

// The splines through the nodes' means and bounds.
struct Curves {
  std::vector<double> s, mean, q05, q95;
};

Curves SplineCurves(const Landscape& landscape);

}  // namespace thaw::sampling
