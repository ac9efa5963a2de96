#include "worker/stages/landscape/paths.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <queue>

namespace thaw::landscape {
namespace {

constexpr double kLeastProminenceInNoises = 4;
constexpr double kLeastPeakShare = 0.02;  // Above the pass.

// Calls visit(cell) for each cell that touches this one, if only at a corner.
template <typename Visit>
void ForEachAround(const Grid& grid, int cell, const Visit& visit) {
  std::array<int, 81> cells{cell};
  int count = 1;
  for (int a = 0; a < grid.dimensions(); ++a) {
    const int along = grid.Along(a, cell), stride = grid.Stride(a);
    for (int i = 0, end = count; i < end; ++i) {
      if (along > 0) cells[count++] = cells[i] - stride;
      if (along + 1 < grid.sizes[a]) cells[count++] = cells[i] + stride;
    }
  }
  for (int i = 1; i < count; ++i) visit(cells[i]);
}

std::vector<double> Lengths(std::span<const Place> line) {
  std::vector<double> lengths(line.size());
  for (size_t i = 1; i < line.size(); ++i) {
    lengths[i] = lengths[i - 1] + Distance(line[i - 1], line[i]);
  }
  return lengths;
}

std::vector<Place> Evenly(std::span<const Place> line, int count) {
  const std::vector<double> lengths = Lengths(line);
  std::vector<Place> even(count);
  size_t next = 1;
  for (int k = 0; k < count; ++k) {
    const double length = lengths.back() * k / (count - 1);
    while (next + 1 < line.size() && lengths[next] < length) ++next;
    const double step = lengths[next] - lengths[next - 1];
    const double share = step > 0 ? (length - lengths[next - 1]) / step : 0;
    for (int a = 0; a < kGridDimensions; ++a) {
      even[k][a] = std::lerp(line[next - 1][a], line[next][a], share);
    }
  }
  return even;
}

}  // namespace

// Cells are flooded from the top down. Where two hills meet, the lower one stays a peak or is
// absorbed.
std::vector<Peak> FindPeaks(const Grid& grid, std::span<const float> shares, double noise_kt,
                            double least_prominence_kt) {
  const double least_ratio =
      std::exp(std::max(least_prominence_kt, kLeastProminenceInNoises * noise_kt));
  std::vector<int> order(shares.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int cell) { return shares[cell]; });
  std::vector<int> parents(shares.size(), -1);
  std::map<int, double> masses;  // By peak.
  const auto peak_of = [&](int cell) {
    while (parents[cell] != cell) cell = parents[cell];
    return cell;
  };
  const auto stands = [&](int peak, float pass) {
    return masses[peak] >= kLeastPeakShare && shares[peak] >= pass * least_ratio;
  };
  for (const int cell : order) {
    if (shares[cell] < 1e-6F * shares[order[0]]) break;
    int uphill = cell;
    ForEachAround(grid, cell, [&](int other) {
      if (parents[other] >= 0 && (uphill == cell || shares[other] > shares[uphill])) uphill = other;
    });
    parents[cell] = uphill == cell ? cell : peak_of(uphill);
    masses[parents[cell]] += shares[cell];
    ForEachAround(grid, cell, [&](int other) {
      if (parents[other] < 0) return;
      int high = peak_of(cell), low = peak_of(other);
      if (shares[high] < shares[low]) std::swap(high, low);
      if (high == low || stands(low, shares[cell])) return;
      parents[low] = high;
      masses[high] += masses.extract(low).mapped();
    });
  }
  std::vector<Peak> peaks;
  for (const auto& [cell, mass] : masses) {
    if (mass >= kLeastPeakShare || cell == peak_of(order[0])) peaks.push_back({cell, mass});
  }
  std::ranges::stable_sort(peaks, std::greater(), &Peak::share);
  return peaks;
}

PathFinder::PathFinder(const Grid& grid, std::span<const float> energy, const Place& start)
    : grid_(grid), energy_(energy), start_(start), costs_(energy.size(), INFINITY) {
  for (int a = 0; a < grid.dimensions(); ++a) strides_.push_back(grid.Stride(a));
  using Entry = std::pair<double, int>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> front;
  front.emplace(0, grid.CellOf(grid.Clamped(start)));
  while (!front.empty()) {
    const auto [cost, cell] = front.top();
    front.pop();
    if (std::isfinite(costs_[cell])) continue;
    costs_[cell] = cost;
    for (int a = 0; a < grid.dimensions(); ++a) {
      const int along = cell / strides_[a] % grid.sizes[a];
      for (const int side : {-1, 1}) {
        if (along + side < 0 || along + side == grid.sizes[a]) continue;
        const int next = cell + side * strides_[a];
        if (!std::isfinite(costs_[next])) front.emplace(Arrival(next), next);
      }
    }
  }
}

// The upwind solution of Σ ((u − u_axis) / step)² = 1 / ρ², over the axes with u_axis < u.
double PathFinder::Arrival(int cell) const {
  std::array<std::pair<double, double>, kGridDimensions> upwind;
  upwind.fill({INFINITY, 0});
  for (int a = 0; a < grid_.dimensions(); ++a) {
    const int along = cell / strides_[a] % grid_.sizes[a];
    if (along > 0) upwind[a].first = costs_[cell - strides_[a]];
    if (along + 1 < grid_.sizes[a]) {
      upwind[a].first = std::min(upwind[a].first, costs_[cell + strides_[a]]);
    }
    upwind[a].second = 1 / (grid_.steps[a] * grid_.steps[a]);
  }
  std::ranges::sort(upwind);
  // Measured from the least, which may be far larger than the differences.
  double rise = INFINITY;
  double square = 0, linear = 0, constant = -std::exp(2.0 * energy_[cell]);
  for (const auto& [cost, weight] : upwind) {
    const double above = cost - upwind[0].first;
    if (above >= rise) break;
    square += weight;
    linear += weight * above;
    constant += weight * above * above;
    rise = (linear + std::sqrt(std::max(0.0, linear * linear - square * constant))) / square;
  }
  return upwind[0].first + rise;
}

std::vector<Place> PathFinder::Descend(const Place& end) const {
  std::vector<Place> line = {end};
  for (int cell = grid_.CellOf(grid_.Clamped(end)); costs_[cell] > 0;) {
    const Place here = grid_.PlaceOf(cell);
    std::pair<double, int> steepest{0, cell};
    ForEachAround(grid_, cell, [&](int other) {
      const double slope = (costs_[cell] - costs_[other]) / Distance(here, grid_.PlaceOf(other));
      steepest = std::max(steepest, {slope, other});
    });
    if (steepest.first == 0) break;
    cell = steepest.second;
    if (costs_[cell] > 0) line.push_back(grid_.PlaceOf(cell));
  }
  line.push_back(start_);
  std::ranges::reverse(line);
  return line;
}

// On the best path the curvature equals the sideways gradient of G.
void PathFinder::Relax(std::vector<Place>& line) const {
  const double spacing = Lengths(line).back() / (line.size() - 1);
  std::vector<Place> moved = line;
  for (size_t i = 1; i + 1 < line.size(); ++i) {
    const double chord = Distance(line[i - 1], line[i + 1]);
    if (chord == 0) continue;
    Place force{}, tangent{};
    double forward = 0;
    for (int a = 0; a < grid_.dimensions(); ++a) {
      Place before = line[i], after = line[i];
      before[a] -= grid_.steps[a] / 2;
      after[a] += grid_.steps[a] / 2;
      force[a] =
          (line[i - 1][a] - 2 * line[i][a] + line[i + 1][a]) / (spacing * spacing) +
          (grid_.Interpolate(energy_, before) - grid_.Interpolate(energy_, after)) / grid_.steps[a];
      tangent[a] = (line[i + 1][a] - line[i - 1][a]) / chord;
      forward += force[a] * tangent[a];
    }
    for (int a = 0; a < grid_.dimensions(); ++a) {
      const double scale = std::min(spacing, grid_.steps[a]);
      moved[i][a] += scale * std::clamp(0.2 * scale * (force[a] - forward * tangent[a]), -0.1, 0.1);
    }
  }
  line = Evenly(moved, moved.size());
}

std::vector<Place> PathFinder::PathTo(const Place& end, int frames) const {
  std::vector<Place> line = Descend(end);
  line = Evenly(line, line.size() + 2);
  // A bend spreads along the line by diffusion.
  const size_t steps = std::clamp<size_t>(line.size() * line.size() / 2, 300, 4000);
  for (size_t step = 0; step < steps; ++step) Relax(line);
  return Evenly(line, frames);
}

}  // namespace thaw::landscape
