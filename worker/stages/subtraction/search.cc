#include "worker/stages/subtraction/search.h"

#include <algorithm>
#include <cmath>

#include "proto/status_macros.h"
#include "worker/compute/plane_fft.h"
#include "worker/stages/subtraction/shape.h"

namespace thaw::subtraction {
namespace {

constexpr float kLeastCircleScore = 4.5F;
// The largest radius on the first level, which costs the most, and on the others.
constexpr float kFirstLevelPixels = 19, kLaterLevelPixels = 28;
constexpr float kRadiusStepPixels = 0.7F;

// The canvas at one pixel size.
struct Level {
  Plane plane;
  float pixel_angstrom = 0;
};

struct Template {
  RadialGain filter;  // Gives a score whose noise has variance 1.
  float amplitude_per_score = 0;
};

Template MakeTemplate(const Canvas& canvas, std::span<const float> gains, float pixel,
                      float radius) {
  const int steps = gains.size();
  Template made{{0.5F / steps, std::vector<float>(steps + 2)}};
  const float step = made.filter.step_cycles_per_pixel / pixel;
  float signal = 1e-30F, noise = 1e-30F;
  for (int i = 1; i < steps; ++i) {
    const float frequency = i * step;
    const float seen =
        gains[i] * SphereTransform({canvas.model().mean.row(kConstant), kKnots}, radius, frequency);
    // The highest frequencies of a level are aliased, and too fine for its steps of radius.
    const float value = made.filter.values[i] = seen * Taper(i, 0.6F * steps, steps);
    const float area = 2 * kPi * frequency * step;
    // Roughly what halving has left of signal and noise.
    const float kept = 1 - 0.55F * i * i / (steps * steps);
    signal += area * value * seen * kept;
    noise += area * value * value * kept * kept;
  }
  const float deviation = std::sqrt(noise) * canvas.image().pixel_angstrom;
  for (float& value : made.filter.values) value /= deviation;
  made.amplitude_per_score = deviation / signal;
  return made;
}

float VisibleShare(const Vesicle& circle, const WorkingImage& image) {
  constexpr int kPoints = 32;
  const Matrix& harmonics = Harmonics(kPoints);
  const auto [left, top, right, bottom] = image.bounds;
  float share = 0;
  for (int i = 0; i < kPoints; ++i) {
    const float x = (circle.x + circle.radius * harmonics(i, 1)) / image.pixel_angstrom;
    const float y = (circle.y + circle.radius * harmonics(i, 2)) / image.pixel_angstrom;
    if (x > left && x < right && y > top && y < bottom) share += 1.0F / kPoints;
  }
  return share;
}

bool IsPeak(const Plane& plane, int x, int y) {
  const float value = plane.row(y)[x];
  for (int dy = -1; dy <= 1; ++dy) {
    const float* row = plane.row(y + dy);
    if (row[x - 1] > value || row[x] > value || row[x + 1] > value) return false;
  }
  return true;
}

absl::Status SearchLevel(const Canvas& canvas, const Level& level, std::span<const float> radii,
                         std::vector<Vesicle>& circles) {
  const float pixel = level.pixel_angstrom;
  // Centres may lie this far outside, and no circle may reach around to the other side.
  const int margin = 0.9F * radii.back() / pixel + 2;
  Plane padded(SmoothFftSize(level.plane.width + 2.1 * margin),
               SmoothFftSize(level.plane.height + 2.1 * margin));
  for (int y = 0; y < level.plane.height; ++y) {
    std::copy_n(level.plane.row(y), level.plane.width, padded.row(y + margin) + margin);
  }
  std::vector<float> gains(16 * static_cast<int>(radii.back() / pixel / 2 + 4));
  for (size_t i = 0; i < gains.size(); ++i) gains[i] = canvas.Gain(0.5F * i / gains.size() / pixel);
  std::vector<RadialGain> filters;
  std::vector<float> amplitudes;
  for (const float radius : radii) {
    Template made = MakeTemplate(canvas, gains, pixel, radius);
    filters.push_back(std::move(made.filter));
    amplitudes.push_back(made.amplitude_per_score);
  }
  THAW_ASSIGN_OR_RETURN(const auto spectrum, canvas.planes().Transform(padded));
  THAW_ASSIGN_OR_RETURN(const PlaneSpectrum::Best best, spectrum->BestOf(filters));

  for (int y = 1; y + 1 < level.plane.height + 2 * margin; ++y) {
    const bool outer_row = y < 2 * margin || y > level.plane.height;
    for (int x = 1; x + 1 < level.plane.width + 2 * margin; ++x) {
      const bool outer = outer_row || x < 2 * margin || x > level.plane.width;
      const float score = best.value.row(y)[x];
      if (score < (outer ? kLeastCircleScore / 2 : kLeastCircleScore) || !IsPeak(best.value, x, y))
        continue;
      const int which = best.filter.row(y)[x];
      Vesicle circle{.x = (x - margin) * pixel, .y = (y - margin) * pixel, .radius = radii[which]};
      circle.visible = VisibleShare(circle, canvas.image());
      if (circle.visible < kLeastVisible) continue;
      circle.score = score / std::sqrt(circle.visible);
      circle.amplitude = score * amplitudes[which] / circle.visible;
      SnapRing(circle);
      if (circle.score >= kLeastCircleScore) circles.push_back(circle);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Vesicle>> FindCircles(const Canvas& canvas, const RadiusRange& radii) {
  const float pixel = canvas.image().pixel_angstrom;
  Level level =
      pixel < 8 ? Level{Halved(canvas.residual()), 2 * pixel} : Level{canvas.residual(), pixel};
  const float most = std::min(
      radii.most_angstrom, std::max(level.plane.width, level.plane.height) * level.pixel_angstrom);
  const auto halve = [&] { level = {Halved(level.plane), 2 * level.pixel_angstrom}; };

  std::vector<Vesicle> circles;
  float largest_pixels = kFirstLevelPixels;
  for (float radius = radii.least_angstrom; radius <= most; halve()) {
    std::vector<float> here;
    while (radius <= std::min(most, largest_pixels * level.pixel_angstrom)) {
      here.push_back(radius);
      radius += kRadiusStepPixels * level.pixel_angstrom;
    }
    if (!here.empty()) THAW_RETURN_IF_ERROR(SearchLevel(canvas, level, here, circles));
    largest_pixels = kLaterLevelPixels;
  }
  std::ranges::stable_sort(circles, std::greater(), &Vesicle::score);
  return circles;
}

}  // namespace thaw::subtraction
