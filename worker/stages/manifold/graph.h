#pragma once

// The Markov network over the directions. Each of a direction's K movies gives two states, 2k as it
// is and 2k + 1 reversed, and an edge says how well two directions' states match.
//
// Neighbours are compared in one frame, by the distance of their HOGs. That ignores the size of a
// motion, so a faint copy of it looks as good as the thing itself. Where the movies have images of
// their change, the likeness of those counts for more, and distant directions are linked too, along
// the line that their projections share. Those links keep a coordinate from turning, neighbour by
// neighbour, into another motion, and join patches of the sphere that no neighbours join.

#include <span>
#include <vector>

#include "worker/stages/manifold/belief.h"
#include "worker/stages/manifold/portrait.h"

namespace thaw::manifold {

struct Graph {
  std::vector<Edge> edges;  // Those between neighbours come first.
  int near_edges = 0;
  // For each edge and pair of states, 2 a·b / (|a|² + |b|²) of the changes, if there are any.
  std::vector<std::vector<float>> likeness;
};

// The portraits have equally many movies, of one size.
Graph Connect(std::span<const Portrait> portraits, std::span<const Rotation> group,
              double width_radians, uint64_t seed);

}  // namespace thaw::manifold
