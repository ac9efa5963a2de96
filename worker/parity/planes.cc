#include "worker/compute/planes.h"

#include <algorithm>
#include <cmath>

#include "proto/status_macros.h"
#include "worker/compute/exposure_sum.h"
#include "worker/compute/plane_fft.h"
#include "worker/parity/check.h"

namespace thaw {
namespace {

Plane TrialPlane(int scale, uint32_t seed) {
  const int rows = scale == 1 ? 20 : 4 * SmoothFftSize(8 * std::sqrt(scale));
  Plane plane(scale == 1 ? 28 : rows, rows);
  std::ranges::copy(TrialValues(plane.values.size(), seed), plane.values.begin());
  return plane;
}

RadialGain TrialGain(uint32_t seed) { return {0.06F, TrialValues(11, seed)}; }

Trial PlaneTrial(const Plane& result, double pixels, const Stopwatch& stopwatch) {
  const double seconds = stopwatch.Seconds();
  return {{result.values.begin(), result.values.end()}, 1e-6 * pixels, seconds};
}

absl::StatusOr<Trial> FilterPlane(const Device& device, int scale) {
  const Plane plane = TrialPlane(scale, 1);
  const Stopwatch stopwatch;
  THAW_ASSIGN_OR_RETURN(const auto spectrum, device.Get<Planes>().Transform(plane));
  THAW_ASSIGN_OR_RETURN(const Plane half,
                        spectrum->Filter(TrialGain(2), plane.width / 2, plane.height / 2));
  Trial trial = PlaneTrial(half, plane.values.size(), stopwatch);
  THAW_ASSIGN_OR_RETURN(const auto values, spectrum->Values());
  for (const std::complex<float> value : values) trial.values.push_back(value.imag() / plane.width);
  return trial;
}

absl::StatusOr<Trial> SearchPlane(const Device& device, int scale) {
  const Plane plane = TrialPlane(scale, 3);
  const std::vector<RadialGain> filters = {TrialGain(4), TrialGain(5), TrialGain(6)};
  const Stopwatch stopwatch;
  THAW_ASSIGN_OR_RETURN(const auto spectrum, device.Get<Planes>().Transform(plane));
  THAW_ASSIGN_OR_RETURN(const PlaneSpectrum::Best best, spectrum->BestOf(filters));
  Trial trial = PlaneTrial(best.value, plane.values.size() * filters.size(), stopwatch);
  trial.values.insert(trial.values.end(), best.filter.values.begin(), best.filter.values.end());
  return trial;
}

absl::StatusOr<Trial> PaintPlane(const Device& device, int scale) {
  Plane plane = TrialPlane(scale, 7);
  const float radius = plane.height / 4.0F;
  std::vector<Stamp> stamps;
  for (const float share : {-0.05F, 0.4F, 0.6F, 1.0F}) {  // Two overlap, and edges cut the others.
    Stamp& stamp = stamps.emplace_back();
    stamp.place = {.x = share * plane.width,
                   .y = share * plane.height + 0.3F,
                   .extent = 2.3F * radius,
                   .map = {radius, radius / 2},
                   .columns_per_pixel = 6 / radius,
                   .angles = 8,
                   .columns = 13};
    stamp.outline = {1.1F, 1, 0.9F, 1, 1.2F, 1, 0.9F, 0.8F, 1.1F};
    for (float& distance : stamp.outline) distance *= radius;
    stamp.table = TrialValues(9 * 13, stamps.size());
  }
  const Stopwatch stopwatch;
  THAW_RETURN_IF_ERROR(device.Get<Planes>().Paint(stamps, plane));
  return PlaneTrial(plane, plane.values.size(), stopwatch);
}

constexpr AffineMap kTrialMap = {1.04, 0.02, -0.01, 0.97, -2.3, 1.6};

absl::StatusOr<Trial> WarpPlane(const Device& device, int scale) {
  const Plane plane = TrialPlane(scale, 8);
  const Stopwatch stopwatch;
  THAW_ASSIGN_OR_RETURN(const Plane warped, device.Get<Planes>().Warp(plane, kTrialMap));
  return PlaneTrial(warped, plane.values.size(), stopwatch);
}

absl::StatusOr<Trial> SumPlane(const Device& device, int scale) {
  const Plane first = TrialPlane(scale, 9), second = TrialPlane(scale, 10);
  const Stopwatch stopwatch;
  THAW_ASSIGN_OR_RETURN(const auto sum,
                        device.Get<ExposureSums>().Start(first.width, first.height));
  THAW_RETURN_IF_ERROR(sum->Add(first, {.x = 0.7, .y = -3.2}, {TrialGain(11)}));
  THAW_RETURN_IF_ERROR(
      sum->Add(second, kTrialMap, {TrialGain(12), 2, 2, {0.5F, 2, 0.7F, 3, 0.5F, -1}}));
  THAW_ASSIGN_OR_RETURN(const Plane total, sum->Take());
  return PlaneTrial(total, 2 * first.values.size(), stopwatch);
}

}  // namespace

void AddPlanesChecks(std::vector<ParityCheck>& checks) {
  const std::string family = Planes::kName;
  checks.insert(checks.end(),
                {{family, "filter and crop", 1e-4, "megapixels", FilterPlane},
                 {family, "best of filters", 1e-4, "megapixels", SearchPlane},
                 {family, "paint vesicles", 1e-4, "megapixels", PaintPlane},
                 {family, "affine warp", 1e-4, "megapixels", WarpPlane},
                 {ExposureSums::kName, "add exposures", 1e-4, "megapixels", SumPlane}});
}

}  // namespace thaw
