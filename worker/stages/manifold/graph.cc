#include "worker/stages/manifold/graph.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

namespace thaw::manifold {
namespace {

constexpr double kReachInWidths = 1.5;
constexpr int kLinksPerDirection = 6;
// The published potential is exp(−h / 2.88), with the HOG distances scaled to h from 5 to 45.
constexpr double kHogNats = 40 / 2.88;
// The same beside the changes, and what their perfect likeness is worth.
constexpr double kLesserHogNats = 2, kNeighbourNats = 5, kLinkNats = 3;

using Signals = std::vector<std::vector<float>>;

// By pairs of states.
std::vector<float> Likeness(const Signals& first, const Signals& second) {
  const auto dot = [](const std::vector<float>& a, const std::vector<float>& b) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
    return sum;
  };
  const int states = 2 * first.size();
  std::vector<float> likeness(states * states);
  for (int a = 0; a < states; a += 2) {
    for (int b = 0; b < states; b += 2) {
      const std::vector<float>&mine = first[a / 2], &theirs = second[b / 2];
      const float value = 2 * dot(mine, theirs) / (dot(mine, mine) + dot(theirs, theirs) + 1e-30F);
      likeness[a * states + b] = likeness[(a + 1) * states + b + 1] = value;
      likeness[a * states + b + 1] = likeness[(a + 1) * states + b] = -value;
    }
  }
  return likeness;
}

Signals Changes(const Portrait& portrait, const PlaneMap& map) {
  Signals changes;
  for (const Movie& movie : portrait.movies) {
    Resample(movie.change, map, changes.emplace_back(movie.change.size()));
  }
  return changes;
}

// The changes, projected on a line in their plane.
Signals Profiles(const Portrait& portrait, const Vector3& line) {
  const int size = portrait.size, middle = size / 2;
  const float along_x = Dot(line, portrait.frame.x), along_y = Dot(line, portrait.frame.y);
  Signals profiles(portrait.movies.size(), std::vector<float>(2 * size));
  for (int y = 0; y < size; ++y) {
    for (int x = 0; x < size; ++x) {
      const float at = size + (x - middle) * along_x + (y - middle) * along_y;
      const int bin = at;
      for (size_t k = 0; k < profiles.size(); ++k) {
        const float value = portrait.movies[k].change[y * size + x];
        profiles[k][bin] += value * (bin + 1 - at);
        profiles[k][bin + 1] += value * (at - bin);
      }
    }
  }
  return profiles;
}

Vector3 CommonLine(const Vector3& a, const Vector3& b) {
  const Vector3 line{a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
  return line * (1 / std::sqrt(Dot(line, line)));
}

// Lists the edges. Those of a first node are together.
Graph EdgesOf(std::span<const Portrait> portraits, std::span<const Rotation> group, double width,
              int links, uint64_t seed) {
  const int count = portraits.size();
  const float least_cosine = std::cos(std::min(kReachInWidths * width, kPi / 2));
  Graph graph;
  std::set<std::pair<int, int>> joined;
  for (int i = 0; i < count; ++i) {
    const Vector3& view = portraits[i].frame.z;
    for (int j = i + 1; j < count; ++j) {
      if (std::abs(Dot(NearestMate(portraits[j].frame, view, group).z, view)) < least_cosine)
        continue;
      graph.edges.push_back({i, j});
      joined.emplace(i, j);
    }
  }
  graph.near_edges = graph.edges.size();
  std::mt19937_64 random(seed);
  for (int i = 0; i < count; ++i) {
    for (int link = 0; link < links; ++link) {
      const int j = random() % count;
      if (i != j && joined.insert(std::minmax(i, j)).second) graph.edges.push_back({i, j});
    }
  }
  return graph;
}

// Leaves in each edge's potentials the distances of the HOGs.
void CompareNeighbours(const Portrait& own, std::span<const Portrait> portraits,
                       std::span<const Rotation> group, std::span<Edge> edges,
                       std::span<std::vector<float>> likeness) {
  const int movies = own.movies.size(), states = 2 * movies;
  std::vector<Hog> hogs;
  hogs.reserve(movies);
  for (const Movie& movie : own.movies) hogs.emplace_back(movie.flow, own.size);
  for (size_t e = 0; e < edges.size(); ++e) {
    const Portrait& other = portraits[edges[e].second];
    const Rotation frame = NearestMate(other.frame, own.frame.z, group);
    std::vector<double>& distances = edges[e].potentials;
    distances.resize(states * states);
    for (int b = 0; b < states; ++b) {
      const Hog hog(other.movies[b / 2].flow, own.size, PlaneMap::Between(frame, own.frame), b % 2);
      for (int a = 0; a < states; a += 2) {
        distances[a * states + b] = distances[(a + 1) * states + (b ^ 1)] =
            hogs[a / 2].DistanceTo(hog);
      }
    }
    if (likeness.empty()) continue;
    likeness[e] = Likeness(Changes(own, {}), Changes(other, PlaneMap::Between(own.frame, frame)));
  }
}

// Scales the distances to run from 0 to 1, with the outliers clipped.
void ScaleDistances(std::span<Edge> edges) {
  std::vector<double> all;
  for (const Edge& edge : edges)
    all.insert(all.end(), edge.potentials.begin(), edge.potentials.end());
  if (all.empty()) return;
  const auto quartile = [&](int number) {
    std::ranges::nth_element(all, all.begin() + number * (all.size() - 1) / 4);
    return all[number * (all.size() - 1) / 4];
  };
  const double least = quartile(0), lower = quartile(1), upper = quartile(3);
  const double most = std::min(quartile(4), upper + 1.5 * (upper - lower));
  for (Edge& edge : edges) {
    for (double& value : edge.potentials)
      value = (std::min(value, most) - least) / (most - least + 1e-9);
  }
}

}  // namespace

Graph Connect(std::span<const Portrait> portraits, std::span<const Rotation> group,
              double width_radians, uint64_t seed) {
  const bool changes = !portraits[0].movies[0].change.empty();
  Graph graph = EdgesOf(portraits, group, width_radians, changes ? kLinksPerDirection : 0, seed);
  if (changes) graph.likeness.resize(graph.edges.size());
  const std::span near = std::span(graph.edges).first(graph.near_edges);
#pragma omp parallel for schedule(dynamic)
  for (int i = 0; i < std::ssize(portraits); ++i) {
    const auto own = std::ranges::equal_range(near, i, {}, &Edge::first);
    CompareNeighbours(portraits[i], portraits, group, own,
                      std::span(graph.likeness).subspan(changes ? own.begin() - near.begin() : 0));
  }
  ScaleDistances(near);
#pragma omp parallel for schedule(dynamic, 16)
  for (int e = 0; e < std::ssize(graph.edges); ++e) {
    Edge& edge = graph.edges[e];
    if (e >= graph.near_edges) {
      const Portrait &first = portraits[edge.first], &second = portraits[edge.second];
      const Vector3 line = CommonLine(first.frame.z, second.frame.z);
      graph.likeness[e] = Likeness(Profiles(first, line), Profiles(second, line));
      edge.potentials.resize(graph.likeness[e].size());
    }
    const double nats = e < graph.near_edges ? kNeighbourNats : kLinkNats;
    for (size_t i = 0; i < edge.potentials.size(); ++i) {
      double& value = edge.potentials[i];
      value = std::exp(changes ? nats * graph.likeness[e][i] - kLesserHogNats * value
                               : -kHogNats * value);
    }
  }
  return graph;
}

}  // namespace thaw::manifold
