#pragma once

// Hierarchical clustering by average linkage (UPGMA).

#include <span>
#include <vector>

namespace thaw::domains {

// As in SciPy: of n leaves, merge k makes node n + k, and heights never fall.
struct Merge {
  int first = 0, second = 0;  // Nodes, the lower first.
  double height = 0;
  int size = 0;
};

// `distances` is a symmetric matrix of this many leaves.
std::vector<Merge> Upgma(std::vector<double> distances, int leaves);

// Each leaf's group once the last groups − 1 merges are undone, numbered by first appearance.
std::vector<int> Cut(std::span<const Merge> merges, int groups);

// A dendrogram as one line, which goes out to each leaf and back.
struct Dendrogram {
  std::vector<int> leaves;  // In order of place.
  std::vector<double> heights, places;
};

Dendrogram Trace(std::span<const Merge> merges);

}  // namespace thaw::domains
