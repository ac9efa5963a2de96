#include "worker/stages/manifold/occupancy.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/compute/parallel.h"
#include "worker/stages/landscape/paths.h"
#include "worker/stages/particles/intake.h"

namespace thaw::manifold {
namespace {

using landscape::Density;
using landscape::Embedding;

// Of the median particle's. Blinder ones would blur the result more than they steady it.
constexpr double kLargestVariance = 3;
// Of the errors' variance. Removing it all would ring at the ends of a motion, and dig wells there.
constexpr double kDeconvolvedShare = 0.65;
// The model cannot follow bends that are finer than a particle's error, which ripples the scale. On
// simulated flat landscapes, that moved the free energy by about this many kT per unit of error.
constexpr double kRippleKt = 1.3;
constexpr double kShallowestWellKt = 0.3;
constexpr int kResamplings = 20;
constexpr int kFramesPerNode = 10;

bool Proceed(double /*share*/) { return true; }

// Some of the particles along one coordinate.
Embedding AlongAxis(const Embedding& all, int axis, std::span<const int64_t> chosen) {
  Embedding one{.unbiased = PointSet(1, chosen.size())};
  for (size_t i = 0; i < chosen.size(); ++i) {
    one.unbiased.axis(0)[i] = all.unbiased.axis(axis)[chosen[i]];
    if (all.covariances.empty()) continue;
    one.covariances.push_back(all.Covariance(chosen[i])[axis * (all.dimensions() + 1)]);
  }
  one.best = one.unbiased;
  return one;
}

// The estimates from random halves of the particles scatter about the whole's as that does about
// the truth.
absl::StatusOr<Profile> ProfileOf(const Embedding& embedding, int axis, uint64_t seed,
                                  Density& density) {
  std::vector<int64_t> all(embedding.size());
  std::iota(all.begin(), all.end(), 0);
  THAW_ASSIGN_OR_RETURN(density, Deconvolve(AlongAxis(embedding, axis, all), Proceed));
  const landscape::Grid& grid = density.grid;
  const double floor = 1.0 / (embedding.size() * grid.steps[0] * grid.cells());
  std::vector<std::vector<double>> logarithms(kResamplings, std::vector<double>(grid.cells()));
  THAW_RETURN_IF_ERROR(ParallelFor(kResamplings, [&](int r) -> absl::Status {
    std::mt19937_64 random(seed * kResamplings + r);
    THAW_ASSIGN_OR_RETURN(
        const Density half,
        Deconvolve(AlongAxis(embedding, axis, particles::Draw(all, all.size() / 2, random)),
                   Proceed));
    for (int cell = 0; cell < grid.cells(); ++cell) {
      logarithms[r][cell] = std::log(
          half.grid.Interpolate(half.shares, grid.PlaceOf(cell)) / half.grid.steps[0] + floor);
    }
    return absl::OkStatus();
  }));
  Profile profile{.error = density.error[0] / std::sqrt(kDeconvolvedShare)};
  for (int cell = 0; cell < grid.cells(); ++cell) {
    double sum = 0, squares = 0;
    for (const std::vector<double>& values : logarithms) {
      sum += values[cell];
      squares += values[cell] * values[cell];
    }
    profile.positions.push_back(grid.PlaceOf(cell)[0]);
    profile.density.push_back(density.shares[cell] / grid.steps[0]);
    profile.raw_density.push_back(density.raw_shares[cell] / grid.steps[0]);
    const double variance = std::max(0.0, squares - sum * sum / kResamplings) / (kResamplings - 1);
    profile.log_deviation.push_back(std::hypot(std::sqrt(variance), kRippleKt * profile.error));
  }
  return profile;
}

Point PointAt(const landscape::Grid& grid, const landscape::Place& place) {
  Point point{};
  for (int a = 0; a < grid.dimensions(); ++a) {
    for (int i = 0; i < grid.dimensions(); ++i) point[i] += place[a] * grid.axes[a][i];
  }
  return point;
}

landscape::Place PlaceAt(const landscape::Grid& grid, const Point& point) {
  return grid.Project(std::vector<float>(point.begin(), point.begin() + grid.dimensions()));
}

// The two deepest wells; or with one, the floor of the valley at each end of the first coordinate.
std::array<Point, 2> PathEnds(const Occupancy& occupancy, std::span<const float> energy) {
  if (occupancy.wells.size() > 1) {
    const auto [low, high] = std::minmax(occupancy.wells[0].point, occupancy.wells[1].point);
    return {low, high};
  }
  constexpr int kSteps = 50;
  std::array<Point, 2> ends = {Point{0.02, 0.5}, Point{0.98, 0.5}};
  for (Point& end : ends) {
    for (int step = 0; step <= kSteps; ++step) {
      const Point other{end[0], static_cast<double>(step) / kSteps};
      if (EnergyAt(occupancy.joint, energy, other) < EnergyAt(occupancy.joint, energy, end))
        end = other;
    }
  }
  return ends;
}

}  // namespace

Embedding CountedParticles(std::span<const Placement> placements, std::span<const int64_t> rows,
                           int dimensions) {
  Embedding embedding;
  std::vector<float> variances;
  for (const int64_t row : rows) {
    const Placement& placement = placements[row];
    if (placement.fit < 0.5 || !std::isfinite(placement.unbiased[0] + placement.unbiased[1]))
      continue;
    embedding.rows.push_back(row);
    variances.push_back(placement.usual_variance);
  }
  if (variances.empty()) return embedding;
  const auto median = variances.begin() + std::ssize(variances) / 2;
  std::ranges::nth_element(variances, median);
  std::erase_if(embedding.rows, [&](int row) {
    return placements[row].usual_variance > kLargestVariance * *median;
  });
  embedding.unbiased = PointSet(dimensions, embedding.rows.size());
  for (size_t i = 0; i < embedding.rows.size(); ++i) {
    const Placement& placement = placements[embedding.rows[i]];
    for (int a = 0; a < dimensions; ++a) embedding.unbiased.axis(a)[i] = placement.unbiased[a];
    if (placement.precision[0] == 0) continue;
    double matrix[2][2];
    std::ranges::copy(std::span(placement.precision).first(2), matrix[0]);
    std::ranges::copy(std::span(placement.precision).last(2), matrix[1]);
    subspace::Invert(matrix, dimensions);
    for (int j = 0; j < dimensions * dimensions; ++j)
      embedding.covariances.push_back(kDeconvolvedShare * matrix[j / 2][j % 2]);
  }
  embedding.best = embedding.unbiased;
  return embedding;
}

double EnergyAt(const Density& density, std::span<const float> energy, const Point& point) {
  const landscape::Place place = PlaceAt(density.grid, point);
  return density.grid.CellOf(place) < 0 ? landscape::kCeilingKt
                                        : density.grid.Interpolate(energy, place);
}

absl::StatusOr<Occupancy> OccupancyOf(const Embedding& embedding, int nodes, uint64_t seed) {
  Occupancy occupancy{.counted = embedding.size()};
  Density& joint = occupancy.joint;
  for (int axis = 0; axis < embedding.dimensions(); ++axis) {
    THAW_ASSIGN_OR_RETURN(occupancy.profiles.emplace_back(),
                          ProfileOf(embedding, axis, seed, joint));
  }
  if (embedding.dimensions() > 1) {
    THAW_ASSIGN_OR_RETURN(joint, Deconvolve(embedding, Proceed));
  }
  const landscape::Grid& grid = joint.grid;
  const std::vector<float> energy = landscape::FreeEnergy(joint.shares);
  double doubt_kt = joint.noise_kt;
  for (const Profile& profile : occupancy.profiles)
    doubt_kt = std::hypot(doubt_kt, kRippleKt * profile.error);
  for (const landscape::Peak& peak : FindPeaks(grid, joint.shares, doubt_kt, kShallowestWellKt)) {
    occupancy.wells.push_back(
        {PointAt(grid, grid.PlaceOf(peak.cell)), energy[peak.cell], peak.share});
  }
  std::vector<landscape::Place> places((nodes - 1) * kFramesPerNode + 1);
  if (embedding.dimensions() == 1) {
    for (size_t i = 0; i < places.size(); ++i) places[i] = {i / (places.size() - 1.0)};
  } else {
    const auto [start, end] = PathEnds(occupancy, energy);
    places = landscape::PathFinder(grid, energy, PlaceAt(grid, start))
                 .PathTo(PlaceAt(grid, end), places.size());
  }
  for (size_t i = 0; i < places.size(); ++i) {
    occupancy.path.push_back({PointAt(grid, places[i]), grid.Interpolate(energy, places[i])});
    if (i % kFramesPerNode == 0) occupancy.nodes.push_back(occupancy.path.back());
  }
  return occupancy;
}

}  // namespace thaw::manifold
