#include "worker/stages/merging/merge.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "proto/status_macros.h"
#include "worker/compute/exposure_sum.h"
#include "worker/compute/plane_fft.h"
#include "worker/imaging/plane_tools.h"
#include "worker/io/file.h"

namespace thaw::merging {
namespace {

// The sizes at which frames and pairs are aligned. A frame holds too little signal for more.
constexpr int kFramePixels = 600, kPairPixels = 1000;
constexpr int kFrameMarginPixels = 32;
// A map that stays this close to a shift is taken as one, which is exact and four times as fast.
constexpr double kNegligiblePixels = 0.1;

Extent PaddedExtent(const Plane& plane) {
  const auto padded = [](int size) {
    const int result = SmoothFftSize(size + kFrameMarginPixels);
    return result % 4 == 0 ? result : 2 * SmoothFftSize(result / 2.0);
  };
  return {padded(plane.width), padded(plane.height)};
}

// Periodic, with mean 0 and noise of variance 1.
Plane Padded(const Plane& plane, const Level& level) {
  const auto [width, height] = PaddedExtent(plane);
  Plane padded(width, height);
  Standardize(plane, level.mean, level.noise, std::numeric_limits<float>::max(), padded);
  MirrorIntoMargin(plane.width, plane.height, padded);
  return padded;
}

AffineMap Simplified(const AffineMap& map, const Plane& plane) {
  const double x = plane.width / 2.0, y = plane.height / 2.0;
  const double bend = std::hypot(std::abs(map.xx - 1) * x + std::abs(map.xy) * y,
                                 std::abs(map.yx) * x + std::abs(map.yy - 1) * y);
  if (bend > kNegligiblePixels) return map;
  return {.x = map.MapX(x, y) - x, .y = map.MapY(x, y) - y};
}

RadialGain FrameWeights(const DoseSeries& series, int frame, double pixel_angstrom) {
  constexpr int kSteps = 1024;
  RadialGain gain{0.71F / kSteps, std::vector<float>(kSteps + 1)};
  for (int i = 0; i <= kSteps; ++i) {
    gain.values[i] = series.FrameWeight(frame, i * gain.step_cycles_per_pixel / pixel_angstrom);
  }
  return gain;
}

struct Summed {
  Plane image;
  std::vector<Placement> placements;
};

absl::StatusOr<Summed> SumFrames(const Device& device, double pixel_angstrom,
                                 const Exposure& exposure) {
  const int frames = exposure.series.frames;
  if (frames == 1) {
    THAW_ASSIGN_OR_RETURN(Plane image, exposure.read(0));
    return Summed{std::move(image), {{}}};
  }
  const Planes& planes = device.Get<Planes>();
  THAW_ASSIGN_OR_RETURN(Prepared prepared,
                        Prepare(planes, exposure.read, frames, pixel_angstrom, kFramePixels));
  if (prepared.images.planes.empty()) return io::BadInput(exposure.name, "every frame is blank");
  Summed summed;
  THAW_ASSIGN_OR_RETURN(summed.placements,
                        AlignFrames(planes, std::move(prepared.images), pixel_angstrom));

  // Frames of equal dose have equal noise. One level serves all, so a faint frame is not raised.
  double mean = 0, variance = 0;
  for (const Level& level : prepared.levels) {
    mean += level.mean;
    variance += level.noise * level.noise;
  }
  const float frame_noise = std::sqrt(variance / frames);
  std::unique_ptr<ExposureSum> sum;
  for (int frame = 0; frame < frames; ++frame) {
    THAW_ASSIGN_OR_RETURN(summed.image, exposure.read(frame));
    const Plane padded = Padded(summed.image, {prepared.levels[frame].mean, frame_noise});
    if (sum == nullptr) {
      THAW_ASSIGN_OR_RETURN(sum, device.Get<ExposureSums>().Start(padded.width, padded.height));
    }
    AffineMap& map = summed.placements[frame].map;
    map = Simplified(map, summed.image);
    THAW_RETURN_IF_ERROR(
        sum->Add(padded, map, {FrameWeights(exposure.series, frame, pixel_angstrom)}));
  }
  THAW_ASSIGN_OR_RETURN(const Plane total, sum->Take());
  summed.image = Resized(total, summed.image.width, summed.image.height);
  const float noise = std::sqrt(variance);
  for (float& value : summed.image.values) value = mean + noise * value;
  return summed;
}

// What the second exposure changes: the first's weight less 1, and its own. Both are 0 beyond its
// first zero.
std::array<ExposureWeight, 2> PairWeights(const MergedCtf& ctf, const Extent& size,
                                          double pixel_angstrom, float second_scale) {
  const float step_x = 1 / (size.width * pixel_angstrom),
              step_y = 1 / (size.height * pixel_angstrom);
  float reach = 0;
  for (int direction = 0; direction < 16; ++direction) {
    const float x = std::cos(direction * kPi / 16), y = std::sin(direction * kPi / 16);
    do {
      reach += step_x;
    } while (ctf.WeightsAt(reach * x, reach * y).second != 0);
  }
  ExposureWeight first{{.values = {0, 0}},
                       std::min<int>(size.width / 2, reach / step_x + 1),
                       std::min<int>(size.height / 2, reach / step_y + 1)};
  ExposureWeight second = first;
  for (int y = 1 - first.rows; y < first.rows; ++y) {
    for (int x = 0; x < first.columns; ++x) {
      const MergedCtf::Weights weights = ctf.WeightsAt(x * step_x, y * step_y);
      first.block.push_back(weights.first - 1);
      second.block.push_back(weights.second * second_scale);
    }
  }
  return {first, second};
}

// Where the second exposure does not reach, the first stands alone, so the noise stays even.
void AddWhereCovered(const Plane& change, float scale, const AffineMap& map, float fade_pixels,
                     Plane& image) {
  for (int y = 0; y < image.height; ++y) {
    const float left = map.MapX(0, y), top = map.MapY(0, y), dx = map.xx, dy = map.yx;
    const float* from = change.row(y);
    float* to = image.row(y);
#pragma omp simd
    for (int x = 0; x < image.width; ++x) {
      const float mapped_x = left + x * dx, mapped_y = top + x * dy;
      const float room = Lesser(Lesser(mapped_x, image.width - 1 - mapped_x),
                                Lesser(mapped_y, image.height - 1 - mapped_y));
      to[x] += scale * from[x] * Taper(-room, -fade_pixels, 0);
    }
  }
}

}  // namespace

absl::StatusOr<Merged> Merge(const Device& device, double pixel_angstrom,
                             std::span<const Exposure> exposures) {
  const Exposure& first = exposures[0];
  THAW_ASSIGN_OR_RETURN(Summed low, SumFrames(device, pixel_angstrom, first));
  Merged merged{std::move(low.image), {first.series}, {low.placements}};
  if (exposures.size() == 1) return merged;

  const Exposure& second = exposures[1];

  THAW_ASSIGN_OR_RETURN(Summed high, SumFrames(device, pixel_angstrom, second));
  const Planes& planes = device.Get<Planes>();
  const auto read = [&](int index) { return index == 0 ? merged.image : high.image; };
  THAW_ASSIGN_OR_RETURN(Prepared pair, Prepare(planes, read, 2, pixel_angstrom, kPairPixels));
  for (const int i : {0, 1}) {
    if (pair.levels[i].noise == 0) return io::BadInput(exposures[i].name, "is blank");
  }
  THAW_ASSIGN_OR_RETURN(
      const std::optional<Placement> placement,
      AlignPair(planes, std::move(pair.images), pixel_angstrom, first.ctf, second.ctf));
  if (!placement)
    return io::BadInput(first.name, "could not be aligned with ", second.name,
                        "; is that its partner?");
  const AffineMap& map = placement->map;
  for (Placement& frame : high.placements) {
    frame = {frame.map.After(map),
             std::hypot(frame.corner_error_pixels, placement->corner_error_pixels)};
  }
  merged.placements.push_back(high.placements);

  // Resampling by an area ratio divides the noise's power by it, and so the defocus that was
  // measured on the nominal pixel size.
  const double area = map.Determinant();
  merged.record.second = {second.series, second.ctf.defocus_u_angstrom / area,
                          second.ctf.defocus_v_angstrom / area, second.ctf.defocus_angle_degrees};
  // A dose is counted per nominal pixel too, and a magnified specimen gets more of it.
  if (second.series.damages) merged.record.second->series.frame_dose *= area;
  const Extent size = PaddedExtent(merged.image);
  const auto [of_first, of_second] =
      PairWeights(MergedCtf(first.ctf, merged.record), size, pixel_angstrom, std::sqrt(area));
  THAW_ASSIGN_OR_RETURN(const auto sum, device.Get<ExposureSums>().Start(size.width, size.height));
  THAW_RETURN_IF_ERROR(sum->Add(Padded(merged.image, pair.levels[0]), {}, of_first));
  THAW_RETURN_IF_ERROR(sum->Add(Padded(high.image, pair.levels[1]), map, of_second));
  THAW_ASSIGN_OR_RETURN(const Plane change, sum->Take());
  constexpr double kFadeAngstrom = 30;
  AddWhereCovered(change, pair.levels[0].noise, map, kFadeAngstrom / pixel_angstrom, merged.image);
  return merged;
}

}  // namespace thaw::merging
