#include "worker/stages/models/model_scale.h"

#include <algorithm>
#include <cmath>

namespace thaw::models {
namespace {

constexpr double kPlainRatio = 1.2;

// Block masses on a periodic grid, wide enough for any model that fits the particles' box. Mass is
// shared linearly between neighbours, so the result hardly depends on where the blocks' edges lie.
class Blocks {
 public:
  static constexpr int kSide = 32;

  struct Share {
    int block;
    float onward;  // The part that goes to the next block.
  };

  static Share ShareAt(double blocks) {
    const double wrapped = blocks - kSide * std::floor(blocks / kSide);
    return {static_cast<int>(wrapped), static_cast<float>(wrapped - std::floor(wrapped))};
  }

  void Add(int x, const Share& y, const Share& z, double mass) {
    for (int j = 0; j < 2; ++j) {
      for (int k = 0; k < 2; ++k) {
        masses_[((z.block + k) % kSide * kSide + (y.block + j) % kSide) * kSide + x % kSide] +=
            mass * (j == 0 ? 1 - y.onward : y.onward) * (k == 0 ? 1 - z.onward : z.onward);
      }
    }
  }

  DensityScale Scale() const {
    double total = 0;
    double squares = 0;
    double cubes = 0;
    for (const double mass : masses_) {
      total += mass;
      squares += mass * mass;
      cubes += mass * mass * mass;
    }
    constexpr int kHalf = kSide / 2;
    std::vector<float> folded(kHalf * kHalf * kHalf);
    for (size_t i = 0; i < masses_.size(); ++i) {
      folded[(i / kSide / kSide % kHalf * kHalf + i / kSide % kHalf) * kHalf + i % kHalf] +=
          masses_[i];
    }
    return {std::sqrt(squares), squares > 0 ? cubes / squares : 0, total, std::move(folded)};
  }

 private:
  std::vector<double> masses_ = std::vector<double>(kSide * kSide * kSide);
};

}  // namespace

DensityScale ScaleOf(const Volume& map, double block_angstrom) {
  std::vector<Blocks::Share> shares(map.size);
  const int centre = map.size / 2;
  for (int i = 0; i < map.size; ++i) {
    shares[i] = Blocks::ShareAt((i - centre) * map.voxel_angstrom / block_angstrom);
  }
  const double voxel_volume = std::pow(map.voxel_angstrom, 3);
  Blocks blocks;
  const float* row = map.values.data();
  for (const Blocks::Share& z : shares) {
    for (const Blocks::Share& y : shares) {
      for (int x = 0; x < map.size;) {
        const int block = shares[x].block;
        double total = 0;
        double onward = 0;
        for (; x < map.size && shares[x].block == block; ++x) {
          total += row[x];
          onward += row[x] * shares[x].onward;
        }
        blocks.Add(block, y, z, (total - onward) * voxel_volume);
        blocks.Add(block + 1, y, z, onward * voxel_volume);
      }
      row += map.size;
    }
  }
  return blocks.Scale();
}

DensityScale ScaleOf(const ScattererModel& model, double block_angstrom) {
  Blocks blocks;
  for (const Scatterer& scatterer : model.scatterers) {
    const auto share = [&](int axis) {
      return Blocks::ShareAt(scatterer.position_angstrom[axis] / block_angstrom);
    };
    const Blocks::Share x = share(0);
    blocks.Add(x.block, share(1), share(2), scatterer.weight * (1 - x.onward));
    blocks.Add(x.block + 1, share(1), share(2), scatterer.weight * x.onward);
  }
  return blocks.Scale();
}

std::vector<double> CommonScaleFactors(std::span<const DensityScale> scales) {
  std::vector<DensityScale> sorted(scales.begin(), scales.end());
  std::ranges::sort(sorted, {}, &DensityScale::norm);
  const DensityScale median = sorted[(sorted.size() - 1) / 2];
  const auto departs = [](double ratio) {
    return std::abs(std::log(std::abs(ratio))) > std::log(kPlainRatio);
  };
  std::vector<double> factors;
  for (const DensityScale& scale : scales) {
    const double ratio = median.norm / scale.norm;
    const bool rescale =
        departs(ratio) && departs(median.level / scale.level) && departs(median.mass / scale.mass);
    factors.push_back(std::copysign(rescale ? ratio : 1, scale.level));
  }
  return factors;
}

}  // namespace thaw::models
