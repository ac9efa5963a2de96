#include "worker/stages/many/signature.h"

#include <cmath>
#include <utility>

#include "worker/imaging/body.h"

namespace thaw::many {
namespace {

constexpr int kLatticeRadius = 8;
// At the usual defoci, the CTF passes little that is coarser than this.
constexpr double kCtfOnsetAngstrom = 40;

}  // namespace

Signatures::Signatures(int box_pixels, double pixel_angstrom) {
  for (int period_pixels = 2 * kLatticeRadius, octave = 0;; period_pixels *= 2, ++octave) {
    const double period = periods_angstrom_.emplace_back(period_pixels * pixel_angstrom);
    const bool last = 2 * period_pixels >= box_pixels;
    for (int z = -kLatticeRadius, index = 0; z <= kLatticeRadius; ++z) {
      for (int y = -kLatticeRadius; y <= kLatticeRadius; ++y) {
        for (int x = 0; x <= kLatticeRadius; ++x, ++index) {
          const double radius = std::hypot(x, y, z);
          const bool is_mirror = x == 0 && (y < 0 || (y == 0 && z <= 0));
          if (is_mirror || radius > kLatticeRadius || (!last && 2 * radius <= kLatticeRadius))
            continue;
          samples_.push_back({octave, index, radius / period});
        }
      }
    }
    if (last) break;
  }
}

std::vector<float> Signatures::Of(const Volume& density) const {
  std::vector<float> values;
  AlignedVector<std::complex<float>> transform;
  for (int octave = -1; const Sample& sample : samples_) {
    if (std::exchange(octave, sample.octave) != sample.octave) {
      transform = Transform(
          density, {periods_angstrom_[octave], {kLatticeRadius, kLatticeRadius, kLatticeRadius}});
    }
    values.insert(values.end(), {transform[sample.index].real(), transform[sample.index].imag()});
  }
  return values;
}

Points Signatures::AsImaged(const Points& signatures, double band_limit_angstrom,
                            double b_factor_angstrom2) const {
  std::vector<std::pair<int, float>> gains;
  for (int i = 0; i < dimensions(); ++i) {
    const double k = samples_[i / 2].frequency_per_angstrom;
    if (k * band_limit_angstrom > 1) continue;
    // A slice meets a point of the transform with a chance that falls as 1 / k.
    const double power = std::exp(-b_factor_angstrom2 * k * k / 2) /
                         (1 + std::pow(k * kCtfOnsetAngstrom, -4)) /
                         (k * std::pow(periods_angstrom_[samples_[i / 2].octave], 3));
    gains.emplace_back(i, std::sqrt(power));
  }
  Points points{std::ssize(gains), std::vector<float>(gains.size() * signatures.size())};
  for (int model = 0; model < signatures.size(); ++model) {
    const std::span<float> point = points[model];
    double power = 1e-300;
    for (size_t i = 0; i < gains.size(); ++i) {
      point[i] = signatures[model][gains[i].first] * gains[i].second;
      power += 1.0 * point[i] * point[i];
    }
    for (float& value : point) value /= std::sqrt(power);
  }
  return points;
}

}  // namespace thaw::many
