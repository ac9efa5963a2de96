#pragma once

// What the draws say about a surface. Places are in nodes along each axis, from 0.

#include <array>
#include <optional>
#include <vector>

#include "worker/stages/landscape/grid.h"
#include "worker/stages/sampling/landscape.h"

namespace thaw::many {

using sampling::Estimate;

// A minimum of the mean surface that a credible pass parts from every deeper one.
struct Basin {
  int node = 0;
  Estimate energy_kt;  // Above the deepest node.
  Estimate population;
};

// The path that carries most flux from one place to another: that of least ∫ exp(G) ds.
struct Route {
  std::vector<landscape::Place> places;  // Evenly spaced.
  std::vector<Estimate> energies_kt;
  int top = 0;                       // The place that is highest on average.
  Estimate forward_kt, backward_kt;  // Of that, above the start and above the end.
};

struct Terrain {
  landscape::Grid grid;
  std::vector<Estimate> energies_kt, populations;  // By node.
  std::vector<Basin> basins;                       // The most populated first.
  std::optional<Route> route;
  // Along each axis, with the other summed over: what a path that ignores the other would show.
  std::array<std::vector<Estimate>, 2> profiles_kt;
};

// The route joins `ends`, which are nodes; or else the first two basins, if there are two.
Terrain DescribeTerrain(const sampling::Draws& draws, std::array<int, 2> sizes,
                        std::optional<std::array<int, 2>> ends);

}  // namespace thaw::many
