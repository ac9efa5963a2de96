#include "worker/stages/domains/clean.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

namespace thaw::domains {
namespace {

// Finer detail costs time, and does not help to tell one domain from another.
constexpr int kLargestGrid = 100;
// The automatic level is at least this many standard deviations of the solvent,
constexpr float kNoiseSigmas = 3;
// and this share of Otsu's threshold, which alone would cut away weak and blurred domains.
constexpr float kShareOfOtsu = 0.4F;
// Automatic dust is smaller than this share of the voxels above the level.
constexpr double kDustShare = 0.004;

float Median(std::vector<float> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

// The outer part of the inscribed ball. It is mostly solvent, whereas many programs blank the
// corners.
std::vector<float> Outskirts(std::span<const float> values, int size) {
  std::vector<float> outskirts;
  const float middle = (size - 1) / 2.0F;
  for (int z = 0, cell = 0; z < size; ++z) {
    for (int y = 0; y < size; ++y) {
      for (int x = 0; x < size; ++x, ++cell) {
        const Vector3 offset{(x - middle) / size, (y - middle) / size, (z - middle) / size};
        const float squared = Dot(offset, offset);
        if (squared > 0.35F * 0.35F && squared < 0.25F) outskirts.push_back(values[cell]);
      }
    }
  }
  if (outskirts.empty()) outskirts.push_back(0);
  return outskirts;
}

// The level that best splits the positive values in two.
float OtsuLevel(std::span<const float> values) {
  constexpr int kSteps = 1024;
  const float largest = std::ranges::max(values);
  if (largest <= 0) return 0;
  std::array<double, kSteps + 1> counts{};
  for (const float value : values) ++counts[std::max(0.0F, value) / largest * kSteps];
  double moment = 0;
  for (int step = 0; step <= kSteps; ++step) moment += step * counts[step];
  std::pair<double, int> best{0, 0};
  double low_count = 0;
  double low_moment = 0;
  for (int step = 0; step < kSteps; ++step) {
    low_count += counts[step];
    low_moment += step * counts[step];
    const double high_count = values.size() - low_count;
    if (low_count == 0 || high_count == 0) continue;
    const double gap = (moment - low_moment) / high_count - low_moment / low_count;
    best = std::max(best, {low_count * high_count * gap * gap, step + 1});
  }
  return largest * best.second / kSteps;
}

// The cells above the level whose face-connected pieces are not dust.
std::vector<int> SolidCells(std::span<const float> values, int size, float level,
                            std::optional<int> dust_voxels) {
  std::vector<char> waiting(values.size());
  std::ranges::transform(values, waiting.begin(), [&](float value) { return value > level; });
  const size_t least = dust_voxels.value_or(kDustShare * std::ranges::count(waiting, 1));
  std::vector<int> solid;
  for (int seed = 0; seed < std::ssize(values); ++seed) {
    const size_t start = solid.size();
    const auto visit = [&](int cell) {
      if (std::exchange(waiting[cell], 0) != 0) solid.push_back(cell);
    };
    visit(seed);
    for (size_t next = start; next < solid.size(); ++next) {
      const int cell = solid[next];
      for (const int stride : {1, size, size * size}) {
        const int along = cell / stride % size;
        if (along > 0) visit(cell - stride);
        if (along + 1 < size) visit(cell + stride);
      }
    }
    if (solid.size() - start < least) solid.resize(start);
  }
  return solid;
}

int ZOrder(int x, int y, int z) {
  int code = 0;
  for (int bit = 0; bit < 10; ++bit) {
    code |= ((x >> bit & 1) | (y >> bit & 1) << 1 | (z >> bit & 1) << 2) << 3 * bit;
  }
  return code;
}

PointSet CellsAsPoints(const BinnedGrid& grid, std::span<const float> values,
                       std::span<const int> cells) {
  PointSet points(3, cells.size());
  for (int i = 0; i < points.size(); ++i) {
    points.SetPosition(i, grid.Position(cells[i]));
    points.weights()[i] = values[cells[i]];
  }
  return points;
}

}  // namespace

Vector3 BinnedGrid::Position(int cell) const {
  const int x = cell % size, y = cell / size % size, z = cell / size / size;
  return {first_angstrom.x + x * voxel_angstrom, first_angstrom.y + y * voxel_angstrom,
          first_angstrom.z + z * voxel_angstrom};
}

std::vector<float> CleanMap::OnGrid(std::span<const float> values) const {
  std::vector<float> all(grid.cells());
  for (size_t i = 0; i < cells.size(); ++i) all[cells[i]] = values[i];
  return all;
}

std::vector<float> Binned(std::span<const float> values, int size, int bin) {
  const size_t small = (size + bin - 1) / bin;
  std::vector<float> binned(small * small * small);
  const float share = 1.0F / (bin * bin * bin);
  const float* value = values.data();
  for (int z = 0; z < size; ++z) {
    for (int y = 0; y < size; ++y) {
      float* sum = &binned[(z / bin * small + y / bin) * small];
      for (int x = 0; x < size; x += bin, ++sum) {
        for (int left = std::min(bin, size - x); left > 0; --left) *sum += share * *value++;
      }
    }
  }
  return binned;
}

CleanMap Clean(const Volume& map, const Cleaning& cleaning, const Vector3& centre_angstrom) {
  CleanMap clean;
  BinnedGrid& grid = clean.grid;
  grid.bin = cleaning.bin.value_or((map.size + kLargestGrid - 1) / kLargestGrid);
  grid.size = (map.size + grid.bin - 1) / grid.bin;
  grid.voxel_angstrom = map.voxel_angstrom * grid.bin;
  const int central_voxel = map.size / 2;
  const float first = ((grid.bin - 1) / 2.0 - central_voxel) * map.voxel_angstrom;
  grid.first_angstrom = {centre_angstrom.x + first, centre_angstrom.y + first,
                         centre_angstrom.z + first};

  clean.solvent = Median(Outskirts(map.values, map.size));
  std::vector<float> values = map.values;
  for (float& value : values) value -= clean.solvent;
  values = Binned(values, map.size, grid.bin);
  std::vector<float> deviations = Outskirts(values, grid.size);
  for (float& value : deviations) value = std::abs(value);
  const float sigma = 1.4826F * Median(std::move(deviations));
  const float otsu = OtsuLevel(values);
  // A molecule that fills its box inflates the deviation, hence the upper limit.
  const float level = cleaning.level
                          ? std::max<float>(0, *cleaning.level - clean.solvent)
                          : std::clamp(kNoiseSigmas * sigma, kShareOfOtsu * otsu, 2 * otsu);
  clean.level = clean.solvent + level;

  std::vector<std::pair<int, int>> ordered;
  for (const int cell : SolidCells(values, grid.size, level, cleaning.dust_voxels)) {
    const int row = cell / grid.size;
    ordered.emplace_back(ZOrder(cell % grid.size, row % grid.size, row / grid.size), cell);
  }
  std::ranges::sort(ordered);
  for (const auto& [code, cell] : ordered) clean.cells.push_back(cell);
  clean.voxels = CellsAsPoints(grid, values, clean.cells);
  clean.mass = clean.voxels.TotalWeight();
  for (int i = 0; i < clean.voxels.size(); ++i) clean.voxels.weights()[i] /= clean.mass;
  return clean;
}

PointSet PositiveCells(const BinnedGrid& grid, std::span<const float> values) {
  std::vector<int> cells;
  for (int cell = 0; cell < grid.cells(); ++cell) {
    if (values[cell] > 0) cells.push_back(cell);
  }
  return CellsAsPoints(grid, values, cells);
}

float Interpolate(std::span<const float> values, int size, const Vector3& place) {
  const auto inside = [&](float along) { return along > -1 && along < size; };
  if (!inside(place.x) || !inside(place.y) || !inside(place.z)) return 0;
  // Truncation rounds down, since the sums are positive.
  const int x0 = static_cast<int>(place.x + 1) - 1;
  const int y0 = static_cast<int>(place.y + 1) - 1;
  const int z0 = static_cast<int>(place.z + 1) - 1;
  float sum = 0;
  for (int z = std::max(z0, 0); z < std::min(z0 + 2, size); ++z) {
    for (int y = std::max(y0, 0); y < std::min(y0 + 2, size); ++y) {
      const float weight = (1 - std::abs(place.z - z)) * (1 - std::abs(place.y - y));
      for (int x = std::max(x0, 0); x < std::min(x0 + 2, size); ++x) {
        sum += weight * (1 - std::abs(place.x - x)) * values[(int64_t{z} * size + y) * size + x];
      }
    }
  }
  return sum;
}

std::vector<float> Unbinned(const BinnedGrid& grid, std::span<const float> values, int size) {
  if (grid.bin == 1) return {values.begin(), values.end()};
  // Each cell spreads a tent. A domain has few cells, so that is quicker than visiting each voxel.
  std::vector<float> fine(int64_t{size} * size * size);
  const auto tent = [&](int cell, int voxel) {
    return std::max(0.0F, 1 - std::abs((voxel - (grid.bin - 1) / 2.0F) / grid.bin - cell));
  };
  const auto first = [&](int cell) { return std::max(0, cell * grid.bin - grid.bin / 2); };
  const auto end = [&](int cell) { return std::min(size, (cell + 1) * grid.bin + grid.bin / 2); };
  for (int cell = 0; cell < grid.cells(); ++cell) {
    if (values[cell] == 0) continue;
    const int cx = cell % grid.size, cy = cell / grid.size % grid.size;
    const int cz = cell / grid.size / grid.size;
    for (int z = first(cz); z < end(cz); ++z) {
      for (int y = first(cy); y < end(cy); ++y) {
        const float value = values[cell] * tent(cz, z) * tent(cy, y);
        float* row = &fine[(int64_t{z} * size + y) * size];
        for (int x = first(cx); x < end(cx); ++x) row[x] += value * tent(cx, x);
      }
    }
  }
  return fine;
}

void AddGaussian(const BinnedGrid& grid, const Vector3& centre, float width_angstrom, float mass,
                 std::span<float> values) {
  const Vector3 at = grid.Place(centre);
  const float width = width_angstrom / grid.voxel_angstrom;
  const auto profile = [&](float along) {
    const int first = std::clamp<float>(std::ceil(along - 4 * width), 0, grid.size);
    const int end = std::clamp<float>(along + 4 * width + 1, first, grid.size);
    std::vector<float> heights(end - first);
    for (int i = first; i < end; ++i) {
      heights[i - first] = std::exp(-(i - along) * (i - along) / (2 * width * width)) /
                           (width * std::sqrt(2 * std::numbers::pi));
    }
    return std::pair(first, heights);
  };
  const auto [x0, xs] = profile(at.x);
  const auto [y0, ys] = profile(at.y);
  const auto [z0, zs] = profile(at.z);
  for (size_t z = 0; z < zs.size(); ++z) {
    for (size_t y = 0; y < ys.size(); ++y) {
      const size_t row = ((z0 + z) * grid.size + y0 + y) * grid.size + x0;
      for (size_t x = 0; x < xs.size(); ++x) values[row + x] += mass * zs[z] * ys[y] * xs[x];
    }
  }
}

}  // namespace thaw::domains
