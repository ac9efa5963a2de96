#include "worker/stages/merging/alignment_images.h"

#include <algorithm>
#include <cmath>

#include "proto/status_macros.h"
#include "worker/compute/plane_fft.h"
#include "worker/imaging/plane_tools.h"
#include "worker/imaging/working_image.h"

namespace thaw::merging {
namespace {

constexpr float kBinCyclesPerPixel = 0.5F / 64;
constexpr double kCoarsestPixelAngstrom = 6.3;
constexpr int kMarginPixels = 16;

// Second differences along both axes, on a sample of rows. They hold only the highest frequencies,
// and white noise keeps its variance.
std::vector<float> FinestDetail(const Plane& plane) {
  std::vector<float> detail;
  for (int y = 1; y + 1 < plane.height; y += 1 + plane.height / 400) {
    const float *above = plane.row(y - 1), *row = plane.row(y), *below = plane.row(y + 1);
    const auto down = [&](int x) { return above[x] - 2 * row[x] + below[x]; };
    const size_t start = detail.size();
    detail.resize(start + plane.width - 2);
    for (int x = 1; x + 1 < plane.width; ++x) {
      const float value = (down(x - 1) - 2 * down(x) + down(x + 1)) / 6;
      detail[start + x - 1] = std::isfinite(value) ? value : 0;
    }
  }
  return detail;
}

// Clipped like the reduced images, so that a few hot pixels do not count for much.
double MeanProduct(const std::vector<float>& first, const std::vector<float>& second, float limit) {
  double sum = 0;
  for (size_t i = 0; i < first.size(); ++i) sum += std::clamp(first[i] * second[i], -limit, limit);
  return sum / first.size();
}

absl::StatusOr<std::vector<float>> Product(const Planes& planes, const Plane& first,
                                           const Plane& second) {
  THAW_ASSIGN_OR_RETURN(const auto spectrum, planes.Transform(first));
  THAW_ASSIGN_OR_RETURN(const auto values, spectrum->Values());
  if (&first == &second) {
    return RadialProduct(values, values, first.width, first.height, kBinCyclesPerPixel);
  }
  THAW_ASSIGN_OR_RETURN(const auto other, planes.Transform(second));
  THAW_ASSIGN_OR_RETURN(const auto other_values, other->Values());
  return RadialProduct(values, other_values, first.width, first.height, kBinCyclesPerPixel);
}

// A pattern of white power φ that all exposures share would hold them at zero shift. Scaling their
// mean by √(1 − φ / its power) takes just φ from every cross-spectrum.
absl::Status CancelFixedPattern(const Planes& planes, double pattern, AlignmentImages& images) {
  Plane mean(images.planes[0].width, images.planes[0].height);
  for (const Plane& plane : images.planes) AddTo(plane, 1.0F / images.planes.size(), mean);
  RadialGain excess{kBinCyclesPerPixel};
  THAW_ASSIGN_OR_RETURN(excess.values, Product(planes, mean, mean));
  for (float& value : excess.values) {
    value = 1 - std::sqrt(1 - std::min(0.95, pattern / (value + 1e-20)));
  }
  THAW_RETURN_IF_ERROR(FilterInPlace(planes, excess, {mean.width, mean.height}, mean));
  for (Plane& plane : images.planes) AddTo(mean, -1, plane);
  return absl::OkStatus();
}

absl::Status Whiten(const Planes& planes, AlignmentImages& images) {
  for (Plane& plane : images.planes) {
    RadialGain gain{kBinCyclesPerPixel};
    THAW_ASSIGN_OR_RETURN(gain.values, Product(planes, plane, plane));
    const float least = 0.01F * Median(gain.values) + 1e-12F;
    for (size_t bin = 0; bin < gain.values.size(); ++bin) {
      // Until the data have spoken, the band from 6 to 60 pixels is the likeliest to hold signal.
      const float cycles = bin * kBinCyclesPerPixel;
      gain.values[bin] = Taper(-cycles, -0.016F, 0) * std::exp(-12 * cycles * cycles) *
                         Taper(cycles, 0.4F, 0.5F) / std::sqrt(gain.values[bin] + least);
    }
    THAW_RETURN_IF_ERROR(FilterInPlace(planes, gain, images.extent, plane));
  }
  return absl::OkStatus();
}

}  // namespace

AlignmentImages AlignmentImages::Coarser() const {
  AlignmentImages coarser{
      {}, {(extent.width + 1) / 2, (extent.height + 1) / 2}, 2 * pixel_angstrom};
  for (const Plane& plane : planes) {
    const Plane half = Halved(plane);
    coarser.planes.push_back(Resized(half, SmoothFftSize(half.width), SmoothFftSize(half.height)));
  }
  return coarser;
}

absl::Status FilterInPlace(const Planes& planes, const RadialGain& gain, const Extent& extent,
                           Plane& plane) {
  THAW_ASSIGN_OR_RETURN(const auto spectrum, planes.Transform(plane));
  THAW_ASSIGN_OR_RETURN(plane, spectrum->Filter(gain, plane.width, plane.height));
  for (int y = 0; y < plane.height; ++y) {
    std::fill(plane.row(y) + (y < extent.height ? extent.width : 0), plane.row(y) + plane.width, 0);
  }
  return absl::OkStatus();
}

absl::StatusOr<Prepared> Prepare(const Planes& planes, const ReadExposure& read, int count,
                                 double pixel_angstrom, int pixels) {
  Prepared prepared;
  AlignmentImages& images = prepared.images;
  std::vector<float> earlier_detail;
  double pattern = 0;
  for (int index = 0; index < count; ++index) {
    THAW_ASSIGN_OR_RETURN(const Plane exposure, read(index));
    const double coarsest = pixel_angstrom * std::max(exposure.width, exposure.height) / pixels;
    THAW_ASSIGN_OR_RETURN(
        const WorkingImage image,
        Reduce(planes, exposure, pixel_angstrom, std::min(coarsest, kCoarsestPixelAngstrom)));
    if (image.unit == 0) {
      prepared.levels.push_back({image.mean, 0});
      continue;
    }
    std::vector<float> detail = FinestDetail(exposure);
    for (float& value : detail) value /= image.unit;
    constexpr float kLimit = 64;
    const double noise = std::sqrt(std::max(1e-6, MeanProduct(detail, detail, kLimit)));
    prepared.levels.push_back({image.mean, static_cast<float>(noise * -image.unit)});
    if (!earlier_detail.empty())
      pattern += MeanProduct(detail, earlier_detail, kLimit) / (count - 1);
    earlier_detail = std::move(detail);

    images.extent = {image.plane.width, image.plane.height};
    images.pixel_angstrom = image.pixel_angstrom;
    images.planes.resize(index);
    images.planes.push_back(Resized(image.plane, SmoothFftSize(image.plane.width + kMarginPixels),
                                    SmoothFftSize(image.plane.height + kMarginPixels)));
    MirrorIntoMargin(image.plane.width, image.plane.height, images.planes.back());
  }
  if (images.planes.empty()) return prepared;
  const Plane blank(images.planes.back().width, images.planes.back().height);
  images.planes.resize(count);
  for (Plane& plane : images.planes) {
    if (plane.values.empty()) plane = blank;
  }
  if (pattern > 0) {
    const double ratio = pixel_angstrom / images.pixel_angstrom;
    THAW_RETURN_IF_ERROR(CancelFixedPattern(planes, pattern * ratio * ratio, images));
  }
  THAW_RETURN_IF_ERROR(Whiten(planes, images));
  return prepared;
}

absl::Status WeighByCoherence(const Planes& planes, const Plane& first, const Plane& second,
                              AlignmentImages& images) {
  THAW_ASSIGN_OR_RETURN(const std::vector<float> cross, Product(planes, first, second));
  THAW_ASSIGN_OR_RETURN(const std::vector<float> of_first, Product(planes, first, first));
  THAW_ASSIGN_OR_RETURN(const std::vector<float> of_second, Product(planes, second, second));
  RadialGain gain{kBinCyclesPerPixel, std::vector<float>(cross.size())};
  for (size_t bin = 1; (bin + 4) * kBinCyclesPerPixel < 0.5F; ++bin) {
    const double powers = static_cast<double>(of_first[bin]) * of_second[bin] + 1e-30;
    const double samples =
        2 * kPi * bin * kBinCyclesPerPixel * kBinCyclesPerPixel * first.values.size();
    // Less what chance gives, which high frequencies would otherwise turn into much noise.
    const double coherence =
        std::clamp(cross[bin] / std::sqrt(powers) - 2 / std::sqrt(samples), 0.0, 0.9);
    gain.values[bin] = std::sqrt(coherence / (1 - coherence * coherence) / std::sqrt(powers));
  }
  if (std::ranges::max(gain.values) == 0) return absl::OkStatus();
  for (Plane& plane : images.planes) {
    THAW_RETURN_IF_ERROR(FilterInPlace(planes, gain, images.extent, plane));
  }
  return absl::OkStatus();
}

Peak BestShift(const Plane& reference, const Plane& image) {
  const PlaneFft fft(image.width, image.height);
  AlignedVector<std::complex<float>> product = fft.Forward(image);
  const AlignedVector<std::complex<float>> other = fft.Forward(reference);
  for (size_t i = 0; i < product.size(); ++i) product[i] *= std::conj(other[i]);
  Plane correlation(image.width, image.height);
  fft.Inverse(product, correlation);
  double squares = 1e-30;
  for (const double value : correlation.values) squares += value * value;
  const int best = std::ranges::max_element(correlation.values) - correlation.values.begin();
  return {SignedCycles(best % image.width, image.width),
          SignedCycles(best / image.width, image.height),
          correlation.values[best] / std::sqrt(squares / correlation.values.size())};
}

}  // namespace thaw::merging
