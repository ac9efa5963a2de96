#pragma once

// A map reduced to its molecule: binned, cut at a contour level and rid of dust.

#include <optional>
#include <span>
#include <vector>

#include "worker/compute/point_set.h"
#include "worker/physics/volume.h"

namespace thaw::domains {

// Each is chosen from the map unless it is given.
struct Cleaning {
  std::optional<int> bin;
  std::optional<double> level;
  std::optional<int> dust_voxels;  // Connected pieces with fewer binned voxels go.
};

// The binned voxels of a map, x fastest.
struct BinnedGrid {
  int cells() const { return size * size * size; }
  Vector3 Position(int cell) const;
  // In voxels from cell 0.
  Vector3 Place(const Vector3& position) const {
    return (position - first_angstrom) * (1 / voxel_angstrom);
  }

  int size = 0;
  int bin = 1;
  float voxel_angstrom = 0;
  Vector3 first_angstrom;  // Where cell 0 lies.
};

struct CleanMap {
  // All the grid's cells, with the given value in each of `voxels` and zero elsewhere.
  std::vector<float> OnGrid(std::span<const float> values) const;

  BinnedGrid grid;
  float solvent = 0;  // In the map's own units, like the level.
  float level = 0;
  double mass = 0;  // Σ (value − solvent) over the voxels that remain.
  // In Å, with weights that sum to one. They follow a Z-order curve, so that a run of them is
  // compact. There may be none.
  PointSet voxels;
  std::vector<int> cells;  // Of each voxel.
};

// The map's central voxel is put at `centre_angstrom`.
CleanMap Clean(const Volume& map, const Cleaning& cleaning, const Vector3& centre_angstrom = {});

// The mean of each bin³ of a cube's values. Bins that overhang its edge count zeros.
std::vector<float> Binned(std::span<const float> values, int size, int bin);

// The cells of `values` that are positive, weighted by them.
PointSet PositiveCells(const BinnedGrid& grid, std::span<const float> values);

// Trilinear, at a place in voxels from the first; zero outside the cube.
float Interpolate(std::span<const float> values, int size, const Vector3& place);

// Binned values on the `size`³ voxels that they came from.
std::vector<float> Unbinned(const BinnedGrid& grid, std::span<const float> values, int size);

// Adds one of this mass and standard deviation, out to four deviations along each axis.
void AddGaussian(const BinnedGrid& grid, const Vector3& centre, float width_angstrom, float mass,
                 std::span<float> values);

}  // namespace thaw::domains
