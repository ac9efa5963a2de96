#include "worker/stages/simulate/specimen.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/str_format.h"
#include "worker/imaging/body.h"
#include "worker/io/file.h"
#include "worker/stages/sampling/random.h"

namespace thaw::simulate {
namespace {

// The grid's period, in diameters of the model. Interpolation errs as its inverse square.
constexpr double kLeastPeriod = 2;
constexpr double kLargestPeriod = 5;
// What finer sampling may cost.
constexpr double kBytesPerImage = 1e6;
constexpr double kLeastSpareBytes = 8e6;
constexpr double kMostSpareBytes = 128e6;
constexpr double kMostBytes = 8e9;

double GridBytes(double radius) { return 4 * std::pow(radius, 3) * sizeof(std::complex<float>); }

// Calls visit(y, width) for the rows of a half spectrum that lie below a band, in cycles per box.
// The band itself is left out, since Nyquist's own frequency cannot be shifted.
template <typename Visit>
void ForEachRow(double band, const Visit& visit) {
  const double radius = band - 1e-3;
  for (int y = -static_cast<int>(radius); y <= radius; ++y) {
    visit(y, 1 + static_cast<int>(std::sqrt(radius * radius - y * y)));
  }
}

}  // namespace

absl::StatusOr<Specimen> Specimen::Make(const std::string& name, const Volume& density, bool is_map,
                                        int box_pixels, double pixel_angstrom, double images) {
  Specimen specimen;
  specimen.box_pixels_ = box_pixels;
  specimen.box_angstrom_ = box_pixels * pixel_angstrom;
  const BodyShape shape = MeasureBody(density, /*neglected_share=*/1e-6);
  if (shape.radius_angstrom == 0) return io::BadInput(name, "has no density");
  // A map's noise reaches its corners, so only its bulk must fit.
  const double reach_angstrom =
      is_map ? shape.solid_radius_angstrom : MeasureBody(density, 1e-3).radius_angstrom;
  if (2 * reach_angstrom > specimen.box_angstrom_) {
    return io::BadInput(
        name, absl::StrFormat("is larger than the box: it reaches %.0f A from the centre, and the "
                              "box is %.0f A wide; raise --box or --pixel-size",
                              reach_angstrom, specimen.box_angstrom_));
  }
  specimen.lever_angstrom_ = shape.lever_angstrom;
  const double radius_angstrom =
      std::min(shape.radius_angstrom + density.voxel_angstrom, specimen.box_angstrom_ / 2);
  // A coarse map has nothing beyond its own Nyquist frequency.
  const double band = 0.5 / std::max(pixel_angstrom, density.voxel_angstrom);
  const double spare_bytes = std::clamp(images * kBytesPerImage, kLeastSpareBytes, kMostSpareBytes);
  const double diameters = std::clamp(
      std::cbrt(spare_bytes / GridBytes(2 * radius_angstrom * band)), kLeastPeriod, kLargestPeriod);
  specimen.period_angstrom_ = diameters * 2 * radius_angstrom;
  const int radius = specimen.radius_ = static_cast<int>(specimen.period_angstrom_ * band) + 2;
  specimen.band_ = band * specimen.box_angstrom_;
  if (GridBytes(radius) > kMostBytes) {
    return io::BadInput(name,
                        absl::StrFormat("would need %.0f GB at this pixel size; raise --pixel-size",
                                        GridBytes(radius) / 1e9));
  }
  specimen.values_ = Transform(CutOutBody(density, shape.solvent_level, radius_angstrom),
                               {.period_angstrom = specimen.period_angstrom_,
                                .radius = {radius, radius, radius},
                                .for_interpolation = true});
  return specimen;
}

HalfSpectrum Specimen::Project(const Rotation& rotation) const {
  const float scale = period_angstrom_ / box_angstrom_;
  const int64_t row = 2 * (radius_ + 1);  // In floats.
  const int64_t plane = row * (2 * radius_ + 1);
  const float* values = reinterpret_cast<const float*>(values_.data());
  HalfSpectrum spectrum(box_pixels_);
  struct Sample {
    const float* corner;
    Vector3 onward;
    float sign;
  };
  std::vector<Sample> samples(box_pixels_);
  ForEachRow(band_, [&](int y, int width) {
    // Two passes, so that a whole row's cache misses overlap.
    for (int x = 0; x < width; ++x) {
      const float across = x * rotation.x.x + y * rotation.y.x;
      const float sign = std::copysign(1.0F, across);  // Only kx ≥ 0 is stored.
      const float u = sign * scale * across;
      const float v = sign * scale * (x * rotation.x.y + y * rotation.y.y) + radius_;
      const float w = sign * scale * (x * rotation.x.z + y * rotation.y.z) + radius_;
      const int i = u, j = v, k = w;
      const float* corner = values + k * plane + j * row + 2 * i;
      for (const int64_t step : {int64_t{0}, row, plane, plane + row})
        __builtin_prefetch(corner + step);
      samples[x] = {corner, {u - i, v - j, w - k}, sign};
    }
    std::complex<float>* out = &spectrum(0, y);
    for (int x = 0; x < width; ++x) {
      const Vector3& onward = samples[x].onward;
      float pair[4];  // Two neighbours along kx.
#pragma omp simd
      for (int i = 0; i < 4; ++i) {
        const float* at = samples[x].corner + i;
        const float near = at[0] + onward.y * (at[row] - at[0]);
        const float far = at[plane] + onward.y * (at[plane + row] - at[plane]);
        pair[i] = near + onward.z * (far - near);
      }
      out[x] = {pair[0] + onward.x * (pair[2] - pair[0]),
                samples[x].sign * (pair[1] + onward.x * (pair[3] - pair[1]))};
    }
  });
  return spectrum;
}

HalfSpectrum Specimen::Clump(uint64_t seed) const {
  sampling::Random random(seed, 0);
  const double size = lever_angstrom_ / box_angstrom_;
  HalfSpectrum spectrum(box_pixels_);
  const int half = box_pixels_ / 2;
  for (int blobs = 3 + random.Index(6); blobs > 0; --blobs) {
    // A Gaussian's transform is the product of one for each axis.
    const double width = size * random.Uniform(0.15, 0.6);
    std::vector<std::complex<float>> axes[2];
    for (auto& axis : axes) {
      const double centre = 0.8 * size * random.Normal();
      for (int k = -half; k <= half; ++k) {
        const double decay = 2 * std::pow(kPi * width * k, 2);
        axis.emplace_back(
            std::polar(decay < 20 ? width * std::exp(-decay) : 0, -2 * kPi * k * centre));
      }
    }
    ForEachRow(band_, [&](int y, int count) {
      for (int x = 0; x < count; ++x) spectrum(x, y) += axes[0][half + x] * axes[1][half + y];
    });
  }
  return spectrum;
}

}  // namespace thaw::simulate
