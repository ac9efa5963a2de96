#include "worker/stages/many/terrain.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "worker/stages/landscape/paths.h"

namespace thaw::many {
namespace {

using sampling::Draws;
using sampling::Summarise;

// The share of the draws in which a pass must lie above a well for that to be a basin of its own.
constexpr double kPassCredibility = 0.95;
constexpr double kLeastBasinPopulation = 0.01;
constexpr int kRoutePlaces = 61;
constexpr float kHighestKt = 25;  // Keeps exp(2G) within the range that the path finder can add up.

std::vector<double> InDraws(const Draws& draws, const auto& quantity) {
  std::vector<double> values(draws.total());
  for (size_t i = 0; i < values.size(); ++i) values[i] = quantity(draws[i]);
  return values;
}

std::vector<int> NodesAround(const landscape::Grid& grid, int node) {
  std::vector<int> around;
  for (const int row : {-1, 0, 1}) {
    for (const int column : {-1, 0, 1}) {
      const int other =
          grid.CellOf({1.0 * grid.Along(0, node) + row, 1.0 * grid.Along(1, node) + column});
      if (other >= 0 && other != node) around.push_back(other);
    }
  }
  return around;
}

// Each node's well. The surface is flooded from below, and where two basins meet, the shallower
// stands or is absorbed.
std::vector<int> Watershed(const Terrain& terrain, const Draws& draws) {
  const auto energy = [&](int node) { return terrain.energies_kt[node].mean; };
  std::vector<int> order(draws.quantities);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, energy);
  std::vector<int> wells(order.size(), -1);
  std::vector<bool> stands(order.size());
  const auto is_credible = [&](int well, int pass) {
    double population = 0;
    for (size_t node = 0; node < wells.size(); ++node) {
      if (wells[node] == well) population += terrain.populations[node].mean;
    }
    return population >= kLeastBasinPopulation &&
           std::ranges::count(InDraws(draws, [&](auto g) { return g[pass] > g[well]; }), 1.0) >=
               kPassCredibility * draws.total();
  };
  for (const int node : order) {
    std::vector<int> flooded = NodesAround(terrain.grid, node);
    std::erase_if(flooded, [&](int other) { return wells[other] < 0; });
    wells[node] = flooded.empty() ? node : wells[std::ranges::min(flooded, {}, energy)];
    for (const int other : flooded) {
      int deep = wells[node];
      int shallow = wells[other];
      if (energy(shallow) < energy(deep)) std::swap(deep, shallow);
      if (deep == shallow || stands[shallow]) continue;
      stands[shallow] = is_credible(shallow, node);
      if (!stands[shallow]) std::ranges::replace(wells, shallow, deep);
    }
  }
  return wells;
}

Route FindRoute(const Terrain& terrain, const Draws& draws, std::array<int, 2> ends) {
  const landscape::Grid& grid = terrain.grid;
  std::vector<float> energies(draws.quantities);
  std::ranges::transform(terrain.energies_kt, energies.begin(), [](const Estimate& energy) {
    return std::min<float>(energy.mean, kHighestKt);
  });
  Route route{landscape::PathFinder(grid, energies, grid.PlaceOf(ends[0]))
                  .PathTo(grid.PlaceOf(ends[1]), kRoutePlaces)};
  Draws along{kRoutePlaces, {{}}};
  for (int draw = 0; draw < draws.total(); ++draw) {
    std::ranges::copy(draws[draw], energies.begin());
    for (const landscape::Place& place : route.places) {
      along.chains[0].push_back(grid.Interpolate(energies, place));
    }
  }
  for (int i = 0; i < kRoutePlaces; ++i) route.energies_kt.push_back(Summarise(along.Column(i)));
  route.top =
      std::ranges::max_element(route.energies_kt, {}, &Estimate::mean) - route.energies_kt.begin();
  route.forward_kt = Summarise(InDraws(along, [&](auto g) { return g[route.top] - g.front(); }));
  route.backward_kt = Summarise(InDraws(along, [&](auto g) { return g[route.top] - g.back(); }));
  return route;
}

std::vector<Estimate> ProfileAlong(int axis, const landscape::Grid& grid,
                                   const Draws& populations) {
  Draws profile{grid.sizes[axis], {{}}};
  std::vector<int> places(grid.cells());
  for (int node = 0; node < grid.cells(); ++node) places[node] = grid.Along(axis, node);
  for (int draw = 0; draw < populations.total(); ++draw) {
    std::vector<double> sums(profile.quantities, 1e-300);
    for (int node = 0; const double share : populations[draw]) sums[places[node++]] += share;
    for (const double sum : sums) profile.chains[0].push_back(-std::log(sum));
  }
  profile.ZeroLowestMean();
  std::vector<Estimate> energies(profile.quantities);
  for (int i = 0; i < profile.quantities; ++i) energies[i] = Summarise(profile.Column(i));
  return energies;
}

}  // namespace

Terrain DescribeTerrain(const Draws& draws, std::array<int, 2> sizes,
                        std::optional<std::array<int, 2>> ends) {
  Terrain terrain{
      {.axes = {{1, 0}, {0, 1}}, .sizes = {sizes[0], sizes[1]}, .first = {0, 0}, .steps = {1, 1}}};
  const Draws populations = sampling::Populations(draws);
  for (int node = 0; node < draws.quantities; ++node) {
    terrain.energies_kt.push_back(Summarise(draws.Column(node)));
    terrain.populations.push_back(Summarise(populations.Column(node)));
  }
  for (const int axis : {0, 1})
    terrain.profiles_kt[axis] = ProfileAlong(axis, terrain.grid, populations);

  std::map<int, std::vector<int>> members;
  for (int node = 0; const int well : Watershed(terrain, draws)) members[well].push_back(node++);
  const int deepest = std::ranges::min_element(terrain.energies_kt, {}, &Estimate::mean) -
                      terrain.energies_kt.begin();
  for (const auto& basin : members) {
    const auto height = [&](auto g) { return g[basin.first] - g[deepest]; };
    const auto population = [&](auto shares) {
      double sum = 0;
      for (const int node : basin.second) sum += shares[node];
      return sum;
    };
    terrain.basins.push_back({basin.first, Summarise(InDraws(draws, height)),
                              Summarise(InDraws(populations, population))});
  }
  std::ranges::stable_sort(terrain.basins, std::greater(),
                           [](const Basin& basin) { return basin.population.mean; });
  if (!ends && terrain.basins.size() > 1) ends = {terrain.basins[0].node, terrain.basins[1].node};
  if (ends) terrain.route = FindRoute(terrain, draws, *ends);
  return terrain;
}

}  // namespace thaw::many
