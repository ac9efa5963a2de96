#include "worker/stages/subtraction/canvas.h"

#include <algorithm>
#include <cmath>

#include "proto/status_macros.h"
#include "worker/compute/plane_fft.h"

namespace thaw::subtraction {
namespace {

constexpr float kMarginAngstrom = 240;
constexpr float kBinPerAngstrom = 1.0F / 400;
constexpr float kHighPassAngstrom = 300;
constexpr float kFitReachAngstrom = 156;  // Just beyond the rays.
constexpr float kArcAngstrom = 8;         // Between rays, at the wall.

// Falls to 0 at the Nyquist frequency, so that drawing on this grid does not alias.
float LowPass(float frequency, float pixel_angstrom) {
  return Taper(frequency * pixel_angstrom, 0.38F, 0.5F);
}

}  // namespace

Canvas::Canvas(const Planes& planes, const WorkingImage& image, const VesicleModel& model,
               const Transfer& ctf)
    : planes_(planes), image_(image), model_(model), ctf_(ctf), unfiltered_([&](float k) {
        return ctf(k) * Taper(k * image.pixel_angstrom, 0.45F, 0.55F);
      }) {}

float Canvas::Whitening(float frequency) const {
  const float slow = frequency * kHighPassAngstrom;
  return (1 - std::exp(-slow * slow)) * LowPass(frequency, image_.pixel_angstrom) *
         LookUp(inverse_noise_.data(), inverse_noise_.size(), frequency / kBinPerAngstrom);
}

absl::Status Canvas::MeasureNoise(const PlaneSpectrum& spectrum, int width, int height) {
  THAW_ASSIGN_OR_RETURN(const auto values, spectrum.Values());
  const std::vector<float> power =
      RadialProduct(values, values, width, height, kBinPerAngstrom * image_.pixel_angstrom);
  const int bins = power.size();
  // Where an earlier filter has removed the noise, it has removed the membranes too.
  const float least = 0.02F * Median({power.begin(), power.begin() + bins / 2}) + 1e-8F;
  inverse_noise_.resize(bins);
  for (int bin = 0; bin < bins; ++bin) inverse_noise_[bin] = 1 / std::sqrt(power[bin] + least);
  whitened_.emplace([&](float k) { return Gain(k); });
  grids_.clear();
  return absl::OkStatus();
}

absl::Status Canvas::Redraw(std::span<const Vesicle> vesicles, bool measure_noise) {
  const float pixel = image_.pixel_angstrom;
  std::vector<Stamp> stamps;
  stamps.reserve(vesicles.size());
  for (const Vesicle& vesicle : vesicles) {
    stamps.push_back(StampOf(vesicle, model_, unfiltered_, pixel, -1, kFitReachAngstrom));
  }
  const Plane& whole = image_.plane;
  const int width = SmoothFftSize(whole.width + kMarginAngstrom / pixel);
  const int height = SmoothFftSize(whole.height + kMarginAngstrom / pixel);
  Plane rest = Resized(whole, width, height);
  THAW_RETURN_IF_ERROR(planes_.Paint(stamps, rest));
  MirrorIntoMargin(whole.width, whole.height, rest);
  THAW_ASSIGN_OR_RETURN(const auto spectrum, planes_.Transform(rest));
  if (measure_noise) THAW_RETURN_IF_ERROR(MeasureNoise(*spectrum, width, height));

  constexpr int kSteps = 1000;
  RadialGain gain{0.5F / kSteps, std::vector<float>(kSteps + 2)};
  for (int i = 0; i < kSteps; ++i)
    gain.values[i] = Whitening(i * gain.step_cycles_per_pixel / pixel);
  THAW_ASSIGN_OR_RETURN(const Plane filtered, spectrum->Filter(gain, width, height));
  residual_ = Resized(filtered, whole.width, whole.height);
  return absl::OkStatus();
}

void Canvas::Draw(const Vesicle& vesicle, float factor) {
  cpu::PaintStamp(
      StampOf(vesicle, model_, *whitened_, image_.pixel_angstrom, factor, kFitReachAngstrom),
      residual_);
}

const WallGrid& Canvas::GridOf(int ring) {
  WallGrid& grid = grids_[ring];
  if (grid.angles > 0) return grid;
  const float radius = ring * kKnotAngstrom, pixel = image_.pixel_angstrom;
  grid.angles = 16 * std::max<int>(4, std::lround(2 * kPi * radius / kArcAngstrom / 16));
  grid.first_angstrom = radius - kOutlineSample * kKnotAngstrom;
  grid.areas.resize(kWallSamples);
  grid.projections = Matrix::Zeros(kKnots, kWallSamples);
  const Matrix& fine = whitened_->Projections(ring);
  // On average, bilinear interpolation blurs by a variance of pixel² / 6.
  const float blur = pixel * pixel / (12 * kTableStepAngstrom * kTableStepAngstrom);
  for (int j = 0; j < kWallSamples; ++j) {
    const float distance = grid.first_angstrom + j * kKnotAngstrom;
    if (distance <= 0) continue;
    grid.areas[j] = distance * 2 * kPi / grid.angles * kKnotAngstrom / (pixel * pixel);
    for (int knot = 0; knot < kKnots; ++knot) {
      const float* at = fine.row(knot) + std::lround(distance / kTableStepAngstrom);
      grid.projections(knot, j) = at[0] + blur * (at[-1] - 2 * at[0] + at[1]);
    }
  }
  grid.gram = Gram(grid.projections.Transposed(), grid.areas);
  return grid;
}

Polar Canvas::Sample(const Vesicle& vesicle, const WallMap& map, float first, int count) {
  const int angles = GridOf(vesicle.ring).angles;
  const float pixel = image_.pixel_angstrom;
  const Matrix& harmonics = Harmonics(angles);
  const std::vector<float> outline = SafeOutline(vesicle, angles);
  std::vector<cpu::Ray> rays(angles);
  for (int i = 0; i < angles; ++i) {
    rays[i] = {vesicle.x / pixel, vesicle.y / pixel, harmonics(i, 1), harmonics(i, 2),
               outline[i] / pixel};
  }
  Polar polar{Matrix::Zeros(angles, count), Matrix::Zeros(angles, count)};
  cpu::SampleRays(residual_, image_.bounds, {map.radius / pixel, map.wall / pixel}, rays,
                  first / pixel, kKnotAngstrom / pixel, count, polar.values.values.data(),
                  polar.seen.values.data());
  return polar;
}

Polar Canvas::SampleWall(const Vesicle& vesicle) {
  return Sample(vesicle, WallOf(vesicle), GridOf(vesicle.ring).first_angstrom, kWallSamples);
}

Polar Canvas::SampleBand(const Vesicle& vesicle, int reach) {
  const float half = reach * kKnotAngstrom;
  return Sample(vesicle, {.radius = 0, .wall = 2 * half}, -half, 2 * reach + 1);
}

}  // namespace thaw::subtraction
