#include "worker/stages/landscape/clustering.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/stages/sampling/random.h"

namespace thaw::landscape {
namespace {

constexpr int kMostByElbow = 24;
constexpr int kLeastPerCluster = 25;  // With fewer, chance makes elbows.
constexpr int kTrialPoints = 10000;   // Starts are compared on about this many.
constexpr int kStarts = 8;
constexpr int kMaxLloydSteps = 100;
// At a sharp elbow, the logarithm of the inertia falls this many times more than just after. Points
// spread evenly along a line reach 2.
constexpr double kSharpElbow = 3;

PointSet Thinned(const PointSet& points, uint64_t seed) {
  if (points.size() <= kTrialPoints) return points;
  sampling::Random random(seed, 0);
  PointSet some(points.dimensions(), kTrialPoints);
  for (int i = 0; i < kTrialPoints; ++i) {
    some.Copy(i, points, (i + random.Uniform()) * points.size() / kTrialPoints);
  }
  return some;
}

Clusters BestOfStarts(const PointSet& points, int count, uint64_t seed) {
  std::vector<Clusters> tries(kStarts);
#pragma omp parallel for schedule(dynamic)
  for (int start = 0; start < kStarts; ++start) {
    sampling::Random random(seed, count * kStarts + start);
    const PointSet seeds = SeedCentres(points, count, [&] { return random.Uniform(); });
    tries[start] = RefineCentres(points, seeds, kMaxLloydSteps);
  }
  return std::ranges::min(tries, {}, &Clusters::inertia);
}

Clusters InOrder(Clusters clusters) {
  const PointSet centres = clusters.centres;
  std::vector<int> order(centres.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](int c) { return centres.weights()[c] == 0; });
  std::ranges::stable_sort(order, {}, [&](int c) { return centres.axis(0)[c]; });
  clusters.centres = PointSet(centres.dimensions(), order.size());
  std::vector<int> place(centres.size());
  for (size_t i = 0; i < order.size(); ++i) {
    clusters.centres.Copy(i, centres, order[i]);
    place[order[i]] = i;
  }
  for (int& label : clusters.labels) label = place[label];
  return clusters;
}

}  // namespace

int Elbow(std::span<const double> inertias) {
  const int most = inertias.size();
  const auto level = [&](int count) { return std::log(inertias[count - 1] + 1e-9 * inertias[0]); };
  std::pair<double, int> sharpest{kSharpElbow, 0};
  for (int count = 2; count + 2 <= most; ++count) {
    // No less than the fall of a cloud in many dimensions, which noise could otherwise hide.
    const double after = std::max((level(count) - level(count + 2)) / 2, 0.3 / count);
    sharpest = std::max(sharpest, {(level(count - 1) - level(count)) / after, count});
  }
  if (sharpest.second > 0) return sharpest.second;
  std::pair<double, int> deepest{0, 1};
  for (int count = 2; count < most; ++count) {
    const double chord = std::lerp(inertias[0], inertias.back(), (count - 1.0) / (most - 1));
    deepest = std::max(deepest, {chord - inertias[count - 1], count});
  }
  return deepest.second;
}

Clustering ClusterPoints(const PointSet& points, std::optional<int> count, uint64_t seed) {
  const PointSet trial = Thinned(points, seed);
  Clustering clustering;
  const int most = std::clamp(trial.size() / kLeastPerCluster, 2, kMostByElbow);
  for (int k = 1; !count && k <= most; ++k) {
    clustering.inertias.push_back(BestOfStarts(trial, k, seed).inertia / trial.size());
  }
  const Clusters start = BestOfStarts(trial, count ? *count : Elbow(clustering.inertias), seed);
  clustering.clusters = InOrder(RefineCentres(points, start.centres, kMaxLloydSteps));
  return clustering;
}

}  // namespace thaw::landscape
