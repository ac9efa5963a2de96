#include "worker/stages/likelihood/job/focus.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include "worker/io/mrc.h"

namespace thaw::likelihood {
namespace {

using models::Point;

constexpr size_t kBackdropModels = 5;
constexpr double kLeastDensityInside = 1e-3;

// Trilinear, at a place in Å from the map's centre. Zero outside.
float Interpolated(const Volume& map, const Point& place) {
  const int centre = map.size / 2;
  float sum = 0;
  for (int corner = 0; corner < 8; ++corner) {
    int64_t index = 0;
    double weight = 1;
    for (int axis = 2; axis >= 0 && weight > 0; --axis) {
      const double at = place[axis] / map.voxel_angstrom + centre;
      const int voxel = std::floor(at) + (corner >> axis & 1);
      weight *= voxel < 0 || voxel >= map.size ? 0 : 1 - std::abs(at - voxel);
      index = index * map.size + voxel;
    }
    if (weight > 0) sum += weight * map.values[index];
  }
  return sum;
}

Volume Tabulated(int size, double voxel_angstrom, const auto& density) {
  Volume map{size, voxel_angstrom};
  const int half = size / 2;
  for (int z = -half; z < size - half; ++z) {
    for (int y = -half; y < size - half; ++y) {
      for (int x = -half; x < size - half; ++x) {
        map.values.push_back(
            density(Point{x * voxel_angstrom, y * voxel_angstrom, z * voxel_angstrom}));
      }
    }
  }
  return map;
}

// Both on one grid, in the models' common frame.
struct Surroundings {
  Volume mask, mean;
};

absl::StatusOr<Surroundings> LoadSurroundings(const Inputs& inputs, const Focus& focus) {
  const models::DensityLoader load = models::OpenModels(inputs, focus.backdrop);
  std::vector<Volume> maps;
  double width_angstrom = 0;
  for (size_t i = 0; i < focus.backdrop.entries.size(); ++i) {
    THAW_ASSIGN_OR_RETURN(maps.emplace_back(), load(i));
    width_angstrom = std::max(width_angstrom, maps[i].size * maps[i].voxel_angstrom);
  }
  const double voxel = maps[0].voxel_angstrom;
  const int size = std::lround(width_angstrom / voxel);

  THAW_ASSIGN_OR_RETURN(const io::FileHandle file, inputs.Open(focus.mask_file));
  THAW_ASSIGN_OR_RETURN(io::PlacedMap given, io::ReadPlacedMap(file));
  Volume& mask = given.volume;
  const bool for_maps = focus.backdrop.kind == models::ModelKind::kMap;
  if (mask.voxel_angstrom < 0.01 || (for_maps && mask.voxel_angstrom == 1 && mask.size == size)) {
    mask.voxel_angstrom = voxel;
  }
  const float highest = std::max(std::ranges::max(mask.values), 1e-30F);
  const models::Placement& placement = focus.backdrop.entries[0].placement;
  const int centre = mask.size / 2;
  const auto inside = [&](const Point& place) {
    Point in_mask = place;
    for (int axis = 0; axis < 3 && !for_maps; ++axis) {
      in_mask[axis] =
          placement.centre[axis] - given.origin_angstrom[axis] - centre * mask.voxel_angstrom;
      for (int row = 0; row < 3; ++row) in_mask[axis] += placement.rotation[row][axis] * place[row];
    }
    return std::clamp(Interpolated(mask, in_mask) / highest, 0.0F, 1.0F);
  };
  const auto mean = [&](const Point& place) {
    float sum = 0;
    for (const Volume& map : maps) sum += Interpolated(map, place);
    return sum / maps.size();
  };
  return Surroundings{Tabulated(size, voxel, inside), Tabulated(size, voxel, mean)};
}

}  // namespace

absl::StatusOr<Focus> PlanFocus(const Inputs& inputs, const std::string& mask_file,
                                const models::ModelSet& set) {
  Focus focus{mask_file, set};
  std::vector<models::ModelEntry>& entries = focus.backdrop.entries;
  entries.resize(std::min(set.entries.size(), kBackdropModels));
  for (size_t i = 1; i < entries.size(); ++i) {
    entries[i] = set.entries[i * (set.entries.size() - 1) / (entries.size() - 1)];
  }
  THAW_ASSIGN_OR_RETURN(const Surroundings around, LoadSurroundings(inputs, focus));
  double within = 0, total = 0;
  for (size_t i = 0; i < around.mean.values.size(); ++i) {
    const double squared = around.mean.values[i] * around.mean.values[i];
    within += around.mask.values[i] * squared, total += squared;
  }
  if (within > kLeastDensityInside * total) return focus;
  return io::BadInput(mask_file, "covers none of the models; check its voxel size and origin");
}

absl::StatusOr<models::DensityLoader> OpenFocused(const Inputs& inputs, const models::ModelSet& set,
                                                  const Focus& focus) {
  models::DensityLoader load = models::OpenModels(inputs, set);
  if (focus.mask_file.empty()) return load;
  THAW_ASSIGN_OR_RETURN(Surroundings loaded, LoadSurroundings(inputs, focus));
  return [load, around = std::make_shared<const Surroundings>(std::move(loaded))](
             int index) -> absl::StatusOr<Volume> {
    THAW_ASSIGN_OR_RETURN(const Volume own, load(index));
    size_t voxel = 0;
    return Tabulated(around->mean.size, around->mean.voxel_angstrom, [&](const Point& place) {
      const float share = around->mask.values[voxel], mean = around->mean.values[voxel++];
      return share > 0 ? std::lerp(mean, Interpolated(own, place), share) : mean;
    });
  };
}

}  // namespace thaw::likelihood
