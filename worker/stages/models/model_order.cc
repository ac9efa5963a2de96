#include "worker/stages/models/model_order.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace thaw::models {
namespace {

struct Link {
  float length;
  int from, to;
};

std::vector<Link> AllLinks(std::span<const std::vector<float>> points) {
  std::vector<Link> links;
  for (int from = 0; from < std::ssize(points); ++from) {
    for (int to = from + 1; to < std::ssize(points); ++to) {
      const float* a = points[from].data();
      const float* b = points[to].data();
      float sum = 0;
#pragma omp simd reduction(+ : sum)
      for (size_t i = 0; i < points[from].size(); ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
      links.push_back({std::sqrt(sum), from, to});
    }
  }
  return links;
}

}  // namespace

// The shortest links are taken first, unless they would branch or close a loop. That finds the true
// order of points along any curve that does not come close to itself.
std::vector<int> LikelierOrder(std::span<const std::vector<float>> points) {
  constexpr double kPlainlyShorter = 0.8;
  std::vector<Link> links = AllLinks(points);
  std::ranges::stable_sort(
      links, {}, [](const Link& link) { return std::pair(link.length, link.to - link.from); });
  std::vector<std::vector<int>> neighbours(points.size());
  std::vector<int> far_end(points.size());  // Of the chain that ends at a point.
  std::iota(far_end.begin(), far_end.end(), 0);
  double added = 0;
  double removed = 0;
  for (const auto& [length, from, to] : links) {
    const bool taken =
        neighbours[from].size() < 2 && neighbours[to].size() < 2 && far_end[from] != to;
    if (taken != (to == from + 1)) (taken ? added : removed) += length;
    if (!taken) continue;
    neighbours[from].push_back(to);
    neighbours[to].push_back(from);
    const auto [one, other] = std::pair(far_end[from], far_end[to]);
    far_end[one] = other;
    far_end[other] = one;
  }
  if (added >= kPlainlyShorter * removed) return {};
  std::vector<int> order = {static_cast<int>(
      std::ranges::find(neighbours, 1, &std::vector<int>::size) - neighbours.begin())};
  for (int previous = -1; order.size() < points.size();) {
    const std::vector<int>& next = neighbours[order.back()];
    const int chosen = next.front() == previous ? next.back() : next.front();
    previous = order.back();
    order.push_back(chosen);
  }
  return order;
}

}  // namespace thaw::models
