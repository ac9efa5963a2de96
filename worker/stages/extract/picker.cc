#include "worker/stages/extract/picker.h"

#include <algorithm>
#include <cmath>

#include "worker/compute/plane_fft.h"
#include "worker/imaging/plane_tools.h"
#include "worker/imaging/working_image.h"

namespace thaw::extract {
namespace {

// These are in diameters.
constexpr double kPickingPixel = 1.0 / 16;
// The CTF passes a particle's domains better than its bulk, but only the bulk shows its centre.
constexpr double kDomainSigma = 0.11, kBulkSigma = 0.2;
constexpr double kFarthestCentring = 0.3;
constexpr double kClosestPicks = 0.8;
constexpr double kFarthestFromMembrane = 0.7;

constexpr float kNoiseStep = 1.0F / 64;  // Cycles per pixel.

// A Gaussian's transform times the CTF, over the noise's power.
RadialGain LumpFilter(const std::vector<float>& noise, double pixel_angstrom,
                      const micrographs::Entry& entry, double sigma_angstrom) {
  constexpr int kFiner = 4;
  const float floor = 1e-4F * std::ranges::max(noise);
  const CtfFunction ctf(Isotropic(entry.ctf));
  RadialGain gain{kNoiseStep / kFiner, std::vector<float>(kFiner * (noise.size() - 1))};
  for (size_t i = 0; i + 1 < gain.values.size(); ++i) {
    const double frequency = i * gain.step_cycles_per_pixel / pixel_angstrom;
    const double exponent = 2 * std::pow(kPi * sigma_angstrom * frequency, 2);
    // Ice varies in thickness, so what is much wider than a particle must not count.
    const double transfer =
        (entry.has_ctf ? ctf(frequency, 0) : 1) * -std::expm1(-(entry.has_ctf ? 40 : 4) * exponent);
    const float power =
        std::lerp(noise[i / kFiner], noise[i / kFiner + 1], 1.0F * (i % kFiner) / kFiner);
    gain.values[i] = exponent > 30 ? 0 : transfer * std::exp(-exponent) / std::max(power, floor);
  }
  return gain;
}

// In deviations, judged so that the particles themselves do not count.
void Standardise(int sign, Plane& scores) {
  std::vector<float> some;
  some.reserve(scores.values.size() / 7 + 1);
  for (size_t i = 0; i < scores.values.size(); i += 7) some.push_back(scores.values[i]);
  const float middle = Median(some);
  for (float& value : some) value = std::abs(value - middle);
  const float deviation = 1.4826F * Median(some);
  for (float& value : scores.values)
    value = deviation > 0 ? sign * (value - middle) / deviation : 0;
}

struct Peak {
  int x, y;
  float score;
};

// The highest of an inner pixel and its neighbours; the first of equals.
Peak Uphill(const Plane& scores, int x, int y) {
  Peak best{x, y, -HUGE_VALF};
  for (int j = std::max(1, y - 1); j <= std::min(scores.height - 2, y + 1); ++j) {
    for (int i = std::max(1, x - 1); i <= std::min(scores.width - 2, x + 1); ++i) {
      if (scores.row(j)[i] > best.score) best = {i, j, scores.row(j)[i]};
    }
  }
  return best;
}

// The strongest first.
std::vector<Peak> Peaks(const Plane& scores, double threshold) {
  std::vector<Peak> peaks;
  for (int y = 1; y + 1 < scores.height; ++y) {
    for (int x = 1; x + 1 < scores.width; ++x) {
      if (scores.row(y)[x] < threshold) continue;
      const Peak top = Uphill(scores, x, y);
      if (top.x == x && top.y == y) peaks.push_back(top);
    }
  }
  std::ranges::stable_sort(peaks, std::greater(), &Peak::score);
  return peaks;
}

// Climbs for at most `steps` pixels, and ends between pixels if it finds a top.
io::Pick Climb(const Plane& scores, Peak at, int steps) {
  for (int step = 0; step < steps; ++step) at = Uphill(scores, at.x, at.y);
  const auto vertex = [&](float before, float after) {
    const float bend = 2 * at.score - before - after;
    return bend > 0 ? std::clamp((after - before) / (2 * bend), -0.5F, 0.5F) : 0;
  };
  return {at.x + vertex(scores.row(at.y)[at.x - 1], scores.row(at.y)[at.x + 1]),
          at.y + vertex(scores.row(at.y - 1)[at.x], scores.row(at.y + 1)[at.x])};
}

}  // namespace

absl::StatusOr<std::vector<Found>> PickLumps(const Planes& planes, const Plane& micrograph,
                                             const micrographs::Entry& entry,
                                             const PickerSettings& settings) {
  const double diameter = settings.diameter_angstrom;
  THAW_ASSIGN_OR_RETURN(const WorkingImage image,
                        Reduce(planes, micrograph, entry.pixel_angstrom, kPickingPixel * diameter));
  if (image.unit == 0) return io::BadInput(entry.name(), "is blank");
  const int width = image.plane.width, height = image.plane.height;
  const double margin = 2 * diameter / image.pixel_angstrom;
  Plane padded =
      Resized(image.plane, SmoothFftSize(width + margin), SmoothFftSize(height + margin));
  MirrorIntoMargin(width, height, padded);
  THAW_ASSIGN_OR_RETURN(const auto spectrum, planes.Transform(padded));
  THAW_ASSIGN_OR_RETURN(const auto values, spectrum->Values());
  const std::vector<float> noise =
      RadialProduct(values, values, padded.width, padded.height, kNoiseStep);
  const auto match = [&](double sigma) -> absl::StatusOr<Plane> {
    const RadialGain gain = LumpFilter(noise, image.pixel_angstrom, entry, sigma * diameter);
    THAW_ASSIGN_OR_RETURN(const Plane filtered,
                          spectrum->Filter(gain, padded.width, padded.height));
    Plane scores = Resized(filtered, width, height);
    Standardise(-settings.sign, scores);  // The working image has dark matter positive.
    return scores;
  };
  THAW_ASSIGN_OR_RETURN(Plane scores, match(kDomainSigma));
  THAW_ASSIGN_OR_RETURN(const Plane bulk, match(kBulkSigma));
  std::ranges::transform(scores.values, bulk.values, scores.values.begin(), std::ranges::max);

  const double scale = image.pixel_angstrom / entry.pixel_angstrom;
  const double edge = diameter / 2 / entry.pixel_angstrom;
  const double closest = kClosestPicks * diameter / image.pixel_angstrom;
  Plane taken(width, height);
  std::vector<Found> picks;
  const int steps = std::ceil(kFarthestCentring * diameter / image.pixel_angstrom);
  for (const Peak& peak : Peaks(scores, settings.threshold)) {
    const io::Pick centre = Climb(bulk, peak, steps);
    const double x = std::round(centre.x * scale), y = std::round(centre.y * scale);
    const int column = std::lrint(centre.x), row = std::lrint(centre.y), reach = closest;
    if (std::min({x, y, entry.width - 1 - x, entry.height - 1 - y}) < edge) continue;
    if (taken.row(row)[column] > 0) continue;
    picks.push_back({{x, y}, peak.score});
    for (int j = std::max(0, row - reach); j <= std::min(height - 1, row + reach); ++j) {
      for (int i = std::max(0, column - reach); i <= std::min(width - 1, column + reach); ++i) {
        if (std::hypot(i - column, j - row) < closest) taken.row(j)[i] = 1;
      }
    }
  }
  return picks;
}

void TieToVesicle(std::span<const subtraction::Vesicle> vesicles, double pixel_angstrom,
                  double diameter_angstrom, Found& particle) {
  const double reach = kFarthestFromMembrane * diameter_angstrom;
  double best = 0;
  for (size_t i = 0; i < vesicles.size(); ++i) {
    const subtraction::Vesicle& vesicle = vesicles[i];
    const double x = particle.place.x * pixel_angstrom - vesicle.x;
    const double y = particle.place.y * pixel_angstrom - vesicle.y;
    const double distance = std::sqrt(x * x + y * y);
    if (distance > 2 * vesicle.radius + reach) continue;
    const double azimuth = std::atan2(y, x);
    const auto outline = [&](double angle) {
      const float r = vesicle.radius;
      return r - DistanceOutside(vesicle, vesicle.x + r * std::cos(angle),
                                 vesicle.y + r * std::sin(angle));
    };
    const double radius = outline(azimuth), outside = std::max(0.0, distance - radius);
    if (outside > reach || radius <= 0) continue;
    // Membrane per area of the image, which is most at the limb.
    const double density =
        radius / std::sqrt(std::max(radius * radius - distance * distance, radius * reach)) *
        std::exp(-2 * std::pow(outside / reach, 2));
    if (density <= best) continue;
    best = density;
    // Across about a particle's width, which ignores the ripples that noise leaves in an outline.
    const double step = std::min(0.3, diameter_angstrom / 3 / radius);
    const double slope = (outline(azimuth + step) - outline(azimuth - step)) / (2 * step * radius);
    particle.vesicle = i + 1;
    particle.site = {radius, distance, Degrees(azimuth - std::atan(slope))};
  }
}

}  // namespace thaw::extract
