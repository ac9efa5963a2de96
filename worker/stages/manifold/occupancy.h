#pragma once

// From the particles' places to occupancies, wells and the least-action path, by way of
// landscape/. Coordinates here run from 0 to 1.

#include <span>
#include <vector>

#include "worker/stages/landscape/density.h"
#include "worker/stages/manifold/judge.h"

namespace thaw::manifold {

// Along one coordinate. The densities integrate to 1.
struct Profile {
  std::vector<double> positions, density, raw_density;
  std::vector<double> log_deviation;  // The standard error of the density's logarithm.
  double error = 0;                   // Of a particle's coordinate; 0 if unknown.
};
THAW_FIELDS(Profile, positions, density, raw_density, log_deviation, error)

struct Spot {
  Point point{};
  double energy_kt = 0;
  double share = 0;  // Of the particles, for a well.
};

struct Occupancy {
  int counted = 0;                // Particles.
  std::vector<Profile> profiles;  // By coordinate.
  landscape::Density joint;       // On a grid whose axes may be turned.
  std::vector<Spot> wells;        // The most populous first.
  std::vector<Spot> path;         // Evenly spaced.
  std::vector<Spot> nodes;        // Those of the path that get a volume.
};
THAW_FIELDS(Occupancy, counted, profiles, joint, wells, path, nodes)

// Of `rows`, those that fit the model and whose view sees the motion well enough. Placements
// without a precision are taken as exact. The covariances are what is to be deconvolved.
landscape::Embedding CountedParticles(std::span<const Placement> placements,
                                      std::span<const int64_t> rows, int dimensions);

absl::StatusOr<Occupancy> OccupancyOf(const landscape::Embedding& embedding, int nodes,
                                      uint64_t seed);

// The joint free energy at a point.
double EnergyAt(const landscape::Density& density, std::span<const float> energy,
                const Point& point);

}  // namespace thaw::manifold
