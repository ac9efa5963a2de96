#include "worker/stages/domains/turned_average.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "worker/stages/domains/deformation.h"

namespace thaw::domains {
namespace {

constexpr double kLeastSymmetry = 0.9;

double Inner(std::span<const float> a, std::span<const float> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double Correlation(std::span<const float> a, std::span<const float> b) {
  return Inner(a, b) / std::sqrt(Inner(a, a) * Inner(b, b));
}

// A map's density per Å³ on another grid, turned about a point.
std::vector<float> Turned(const CleanMap& map, const BinnedGrid& grid, const Vector3& centre,
                          const Rotation& turn) {
  const std::vector<float> values = map.OnGrid({map.voxels.weights(), map.cells.size()});
  const float per_volume = std::pow(map.grid.voxel_angstrom, -3);
  std::vector<float> turned(grid.cells());
  for (int cell = 0; cell < grid.cells(); ++cell) {
    const Vector3 from = centre + turn * (grid.Position(cell) - centre);
    turned[cell] = per_volume * Interpolate(values, map.grid.size, map.grid.Place(from));
  }
  return turned;
}

}  // namespace

std::optional<TurnedAverageCheck> CheckTurnedAverage(const CleanMap& closed, const CleanMap& state,
                                                     const CleanMap& intermediate, int order) {
  const PrincipalAxes shape = PrincipalAxesOf(closed.voxels);
  const auto turned = [&](const CleanMap& map, const Vector3& axis, int steps) {
    return Turned(map, closed.grid, shape.centre,
                  TurnAbout(axis, 2 * std::numbers::pi * steps / order));
  };
  Vector3 axis{0, 0, 1};
  const std::vector<float> plain_closed = turned(closed, axis, 0);
  TurnedAverageCheck check{.symmetry = Correlation(plain_closed, turned(closed, axis, 1))};
  for (const Vector3& other : shape.axes) {
    const double symmetry = Correlation(plain_closed, turned(closed, other, 1));
    if (symmetry <= check.symmetry) continue;
    check.symmetry = symmetry;
    axis = other;
  }
  if (check.symmetry < kLeastSymmetry) return std::nullopt;

  // A site is where one copy stands above all the others. Its weight is the same in every turn.
  const std::vector<float> plain_state = turned(state, axis, 0);
  std::vector<float> sum = plain_state;
  std::vector<float> highest = plain_state;
  std::vector<float> second(sum.size());
  for (int steps = 1; steps < order; ++steps) {
    const std::vector<float> copy = turned(state, axis, steps);
    for (size_t i = 0; i < sum.size(); ++i) {
      sum[i] += copy[i];
      second[i] = std::max(second[i], std::min(highest[i], copy[i]));
      highest[i] = std::max(highest[i], copy[i]);
    }
  }
  std::vector<float> sites(sum.size());
  for (size_t i = 0; i < sum.size(); ++i) {
    // Within the body, a copy leads by a little through noise.
    sites[i] = highest[i] > 3 * second[i] ? std::pow(highest[i] - second[i], 2) : 0;
  }
  const std::vector<float> plain_intermediate = turned(intermediate, axis, 0);
  check.raised_share = Inner(sites, plain_intermediate) / Inner(sites, plain_state);
  check.average_correlation = Correlation(plain_intermediate, sum);
  check.closed_correlation = Correlation(plain_intermediate, plain_closed);
  return check;
}

}  // namespace thaw::domains
