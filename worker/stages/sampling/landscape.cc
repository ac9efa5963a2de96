#include "worker/stages/sampling/landscape.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/stages/sampling/diagnostics.h"
#include "worker/stages/sampling/spline.h"

namespace thaw::sampling {
namespace {

// The share of draws in which a barrier's top must lie above both of its wells.
constexpr double kBarrierCredibility = 0.95;
constexpr int kMinSplinePoints = 200;

// Both ends count.
int Lowest(std::span<const double> profile, int first, int last) {
  return std::min_element(&profile[first], &profile[last] + 1) - profile.data();
}

int Highest(std::span<const double> profile, int first, int last) {
  return std::max_element(&profile[first], &profile[last] + 1) - profile.data();
}

template <typename Quantity>
std::vector<double> InEachDraw(const Draws& draws, const Quantity& quantity) {
  std::vector<double> values(draws.total());
  for (size_t i = 0; i < values.size(); ++i) values[i] = quantity(draws[i]);
  return values;
}

// Starts from every minimum of the mean. While some barrier is in doubt, drops the shallower well
// beside the most doubtful one.
std::vector<int> FindWells(const Draws& profiles, std::span<const double> mean) {
  const int last = mean.size() - 1;
  std::vector<int> wells;
  for (int m = 0; m <= last; ++m) {
    if ((m == 0 || mean[m] < mean[m - 1]) && (m == last || mean[m] <= mean[m + 1])) {
      wells.push_back(m);
    }
  }
  while (wells.size() > 1) {
    std::vector<double> credibility;
    for (size_t i = 0; i + 1 < wells.size(); ++i) {
      const int top = Highest(mean, wells[i], wells[i + 1]);
      const auto stands = [&](std::span<const double> g) {
        return g[top] > std::max(g[wells[i]], g[wells[i + 1]]);
      };
      credibility.push_back(1.0 * std::ranges::count(InEachDraw(profiles, stands), 1.0) /
                            profiles.total());
    }
    const size_t weakest = std::ranges::min_element(credibility) - credibility.begin();
    if (credibility[weakest] >= kBarrierCredibility) break;
    const bool left_is_deeper = mean[wells[weakest]] <= mean[wells[weakest + 1]];
    wells.erase(wells.begin() + weakest + left_is_deeper);
  }
  return wells;
}

}  // namespace

Draws Populations(Draws draws, std::span<const double> log_width) {
  for (std::vector<double>& chain : draws.chains) {
    for (size_t first = 0; first < chain.size(); first += draws.quantities) {
      const std::span profile = std::span(chain).subspan(first, draws.quantities);
      for (size_t m = 0; m < log_width.size(); ++m) profile[m] -= log_width[m];
      const double lowest = std::ranges::min(profile);
      for (double& value : profile) value = std::exp(lowest - value);
      const double total = std::reduce(profile.begin(), profile.end());
      for (double& value : profile) value /= total;
    }
  }
  return draws;
}

Estimate Summarise(std::vector<double> draws) {
  return {std::reduce(draws.begin(), draws.end()) / draws.size(), Quantile(draws, 0.05),
          Quantile(draws, 0.95)};
}

Landscape DescribeLandscape(const Draws& profiles, int64_t particles, const NodeSpacing& spacing) {
  const Draws populations = Populations(profiles, spacing.log_width);
  const int last = profiles.quantities - 1;
  Landscape landscape;
  std::vector<double> mean;
  for (int m = 0; m <= last; ++m) {
    landscape.nodes.push_back(
        {spacing.s[m], Summarise(profiles.Column(m)), Summarise(populations.Column(m))});
    mean.push_back(landscape.nodes.back().energy_kt.mean);
  }

  const std::vector<int> wells = FindWells(profiles, mean);
  std::vector<int> edges = {0};  // Basin i runs from edges[i] to edges[i + 1].
  for (size_t i = 1; i < wells.size(); ++i) edges.push_back(Highest(mean, wells[i - 1], wells[i]));
  edges.push_back(last);
  // Taking each draw's own extremes instead would pick out its noise, the more so the more nodes.
  const auto rise = [&](int from, int to) {
    return Summarise(InEachDraw(profiles, [=](auto g) { return g[to] - g[from]; }));
  };
  const int deepest = Lowest(mean, 0, last);

  for (size_t i = 0; i < wells.size(); ++i) {
    const auto place = [&](auto g) { return spacing.s[Lowest(g, edges[i], edges[i + 1])]; };
    const auto population = [&](auto p) {
      // The node at a barrier's top is shared between its two basins.
      const double shared =
          (i > 0 ? p[edges[i]] : 0) + (i + 1 < wells.size() ? p[edges[i + 1]] : 0);
      return std::reduce(&p[edges[i]], &p[edges[i + 1]] + 1) - shared / 2;
    };
    landscape.wells.push_back({wells[i], Summarise(InEachDraw(profiles, place)),
                               rise(deepest, wells[i]),
                               Summarise(InEachDraw(populations, population))});
    if (i == 0) continue;
    const bool empty = landscape.nodes[edges[i]].population.mean * particles < kEmptyParticles;
    landscape.barriers.push_back(
        {edges[i], rise(wells[i - 1], edges[i]), rise(wells[i], edges[i]), empty});
  }
  return landscape;
}

Curves SplineCurves(const Landscape& landscape) {
  const int subdivisions = kMinSplinePoints / (landscape.nodes.size() - 1) + 1;
  const auto through = [&](double Estimate::* part) {
    std::vector<double> knots;
    knots.reserve(landscape.nodes.size());
    for (const Node& node : landscape.nodes) knots.push_back(node.energy_kt.*part);
    return Spline(knots, subdivisions);
  };
  Curves curves{{}, through(&Estimate::mean), through(&Estimate::q05), through(&Estimate::q95)};
  for (size_t m = 0; m + 1 < landscape.nodes.size(); ++m) {
    for (int part = 0; part < subdivisions; ++part) {
      curves.s.push_back(
          std::lerp(landscape.nodes[m].s, landscape.nodes[m + 1].s, 1.0 * part / subdivisions));
    }
  }
  curves.s.push_back(1);
  return curves;
}

}  // namespace thaw::sampling
