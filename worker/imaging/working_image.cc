#include "worker/imaging/working_image.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "proto/status_macros.h"
#include "worker/compute/plane_fft.h"
#include "worker/imaging/plane_tools.h"

namespace thaw {
namespace {

constexpr double kMarginPixels = 20;  // Of the result.
constexpr float kHotDeviations = 8;

// The least fraction of small, FFT-friendly numbers by which the pixel count may shrink.
std::pair<int, int> Shrinkage(double largest_factor) {
  std::pair<int, int> best = {1, 1};
  for (const int above : {1, 2, 3, 4, 5}) {
    for (int below = above; below <= above * largest_factor; ++below) {
      const bool smooth = IsSmooth(below);
      if (smooth && (above == 1 || below <= 16) && above * best.second < best.first * below) {
        best = {above, below};
      }
    }
  }
  return best;
}

// Mean and standard deviation of the finite values of a sample of rows.
std::pair<double, double> Moments(const Plane& plane) {
  double count = 0, sum = 0, squares = 0;
  for (int y = 0; y < plane.height; y += 1 + plane.height / 256) {
    for (const double value : std::span(plane.row(y), plane.width)) {
      if (!std::isfinite(value)) continue;
      count += 1;
      sum += value;
      squares += value * value;
    }
  }
  const double mean = sum / std::max(1.0, count);
  const double variance = squares / std::max(1.0, count) - mean * mean;
  return {mean, variance > 1e-12 * mean * mean ? std::sqrt(variance) : 0};
}

// From each line's sum of squared differences between neighbours: a border is faded for as long as
// its lines hold much less noise than the usual line.
std::vector<float> BorderGains(const std::vector<float>& roughness) {
  const float usual = Median(roughness);
  const int count = roughness.size();
  std::vector<float> gains(count, 1);
  for (const bool reversed : {false, true}) {
    for (int step = 0; step < count / 2; ++step) {
      const int line = reversed ? count - 1 - step : step;
      // Once a border is known to be faded, its shoulder counts too.
      if (roughness[line] >= (step == 0 ? 0.6F : 0.8F) * usual) break;
      gains[line] = std::sqrt(roughness[line] / usual);
    }
  }
  return gains;
}

void FindBorders(const Plane& plane, int width, int height, WorkingImage& image) {
  std::vector<float> by_column(width), by_row(height);
  for (int y = 0; y < height; ++y) {
    const float *row = plane.row(y), *other = plane.row(y == 0 ? 1 : y - 1);
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int x = 1; x < width; ++x) sum += (row[x] - row[x - 1]) * (row[x] - row[x - 1]);
    by_row[y] = sum;
#pragma omp simd
    for (int x = 0; x < width; ++x) by_column[x] += (row[x] - other[x]) * (row[x] - other[x]);
  }
  image.column_gains = BorderGains(by_column);
  image.row_gains = BorderGains(by_row);
}

// The first and last lines of gain 1.
std::pair<float, float> Unfaded(const std::vector<float>& gains) {
  return {std::ranges::find(gains, 1.0F) - gains.begin(),
          gains.rend() - std::find(gains.rbegin(), gains.rend(), 1.0F) - 1};
}

}  // namespace

absl::StatusOr<WorkingImage> Reduce(const Planes& planes, const Plane& micrograph,
                                    double pixel_angstrom, double coarsest_angstrom) {
  const auto [mean, deviation] = Moments(micrograph);
  WorkingImage image{.mean = static_cast<float>(mean), .unit = static_cast<float>(-deviation)};
  if (deviation == 0) return image;
  const auto [above, below] = Shrinkage(coarsest_angstrom / pixel_angstrom);
  const float ratio = static_cast<float>(above) / below;
  image.pixel_angstrom = pixel_angstrom / ratio;
  const int width = micrograph.width, height = micrograph.height;
  const int across = SmoothFftSize((width + kMarginPixels / ratio) / below);
  const int down = SmoothFftSize((height + kMarginPixels / ratio) / below);

  Plane padded(across * below, down * below);
  Standardize(micrograph, image.mean, image.unit, kHotDeviations, padded);
  FindBorders(padded, width, height, image);
  if (above < below) {
    MirrorIntoMargin(width, height, padded);
    THAW_ASSIGN_OR_RETURN(const auto spectrum, planes.Transform(padded));
    THAW_ASSIGN_OR_RETURN(padded,
                          spectrum->Filter({.values = {1, 1}}, across * above, down * above));
  }
  image.plane = Resized(padded, (width - 1) * above / below + 1, (height - 1) * above / below + 1);
  const auto [left, right] = Unfaded(image.column_gains);
  const auto [top, bottom] = Unfaded(image.row_gains);
  image.bounds = {left * ratio + 1, top * ratio + 1, right * ratio - 1, bottom * ratio - 1};
  return image;
}

}  // namespace thaw
