#include "worker/stages/domains/tree.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace thaw::domains {
namespace {

// Appends the way from a node down to all its leaves and back, and returns the node's place.
double Visit(std::span<const Merge> merges, int node, Dendrogram& tree) {
  const auto add = [&](double height, double place) {
    tree.heights.push_back(height);
    tree.places.push_back(place);
  };
  const int leaves = merges.size() + 1;
  if (node < leaves) {
    add(0, tree.leaves.size());
    tree.leaves.push_back(node);
    return tree.places.back();
  }
  const Merge& merge = merges[node - leaves];
  const size_t start = tree.places.size();
  add(merge.height, 0);
  double middle = 0;
  for (const int child : {merge.first, merge.second}) {
    const size_t corner = tree.places.size();
    add(merge.height, 0);
    const double place = Visit(merges, child, tree);
    add(merge.height, tree.places[corner] = place);
    middle += place / 2;
  }
  add(merge.height, tree.places[start] = middle);
  return middle;
}

}  // namespace

std::vector<Merge> Upgma(std::vector<double> distances, int leaves) {
  // A group lives in the row of its lowest leaf.
  std::vector<int> rows(leaves);
  std::iota(rows.begin(), rows.end(), 0);
  std::vector<int> nodes = rows;
  std::vector<int> sizes(leaves, 1);
  const auto between = [&](int a, int b) -> double& {
    return distances[size_t{1} * a * leaves + b];
  };
  std::vector<Merge> merges;
  while (rows.size() > 1) {
    int kept = rows[0];
    int joined = rows[1];
    double height = INFINITY;
    for (size_t i = 0; i < rows.size(); ++i) {
      for (size_t j = i + 1; j < rows.size(); ++j) {
        if (between(rows[i], rows[j]) >= height) continue;
        kept = rows[i];
        joined = rows[j];
        height = between(kept, joined);
      }
    }
    const int size = sizes[kept] + sizes[joined];
    std::erase(rows, joined);
    for (const int row : rows) {
      between(row, kept) = between(kept, row) =
          (sizes[kept] * between(kept, row) + sizes[joined] * between(joined, row)) / size;
    }
    merges.push_back(
        {std::min(nodes[kept], nodes[joined]), std::max(nodes[kept], nodes[joined]), height, size});
    nodes[kept] = leaves + merges.size() - 1;
    sizes[kept] = size;
  }
  return merges;
}

std::vector<int> Cut(std::span<const Merge> merges, int groups) {
  const int leaves = merges.size() + 1;
  std::vector<int> roots(2 * leaves - 1);
  std::iota(roots.begin(), roots.end(), 0);
  for (int k = leaves - groups - 1; k >= 0; --k) {
    roots[merges[k].first] = roots[merges[k].second] = roots[leaves + k];
  }
  std::vector<int> seen;
  std::vector<int> labels(leaves);
  for (int leaf = 0; leaf < leaves; ++leaf) {
    labels[leaf] = std::ranges::find(seen, roots[leaf]) - seen.begin();
    if (labels[leaf] == std::ssize(seen)) seen.push_back(roots[leaf]);
  }
  return labels;
}

Dendrogram Trace(std::span<const Merge> merges) {
  Dendrogram tree;
  Visit(merges, 2 * merges.size(), tree);
  return tree;
}

}  // namespace thaw::domains
