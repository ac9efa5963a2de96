#include "worker/stages/simulate/truth.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "proto/simulate.pb.h"
#include "worker/stages/sampling/random.h"

namespace thaw::simulate {
namespace {

using Numbers = google::protobuf::RepeatedField<double>;
using sampling::Random;

// A stream of random numbers for each.
enum Purpose { kModels, kJunk, kViews, kRest };

struct Range {
  double low, high;
};

Range RangeOf(const Numbers& given, Range usual) {
  return given.empty() ? usual : Range{std::ranges::min(given), std::ranges::max(given)};
}

// Weights are a distribution to sample. Without them the models are themselves a sample, such as
// the frames of a trajectory, and drawing again would only add noise.
void DrawModels(const SimulateOptions& options, int models, std::vector<Truth>& particles) {
  Random random(options.seed(), kModels);
  if (options.populations().empty()) {
    const int64_t count = particles.size();
    for (int64_t i = 0; i < count; ++i) {
      particles[i].model = (2 * i + 1) * models / (2 * count);
      std::swap(particles[i].model, particles[random.Index(i + 1)].model);
    }
    return;
  }
  std::vector<double> bounds = Populations(options, models);
  std::partial_sum(bounds.begin(), bounds.end(), bounds.begin());
  for (Truth& particle : particles) {
    const double place = random.Uniform(0, bounds.back());
    particle.model = std::upper_bound(bounds.begin(), bounds.end() - 1, place) - bounds.begin();
  }
}

// Uniform, or from von Mises and Fisher's distribution about one of the preferred views.
void DrawView(const SimulateOptions& options, Random& random, Pose& pose) {
  const double choice = random.Uniform();
  const double height = 1 - random.Uniform();
  const double azimuth = random.Uniform(-kPi, kPi);
  const Numbers& views = options.preferred_views_degrees();
  if (views.empty() || choice >= options.preferred_share()) {
    pose.rot_degrees = Degrees(azimuth);
    pose.tilt_degrees = Degrees(std::acos(2 * height - 1));
    return;
  }
  const int view_count = views.size() / 2;
  const int view = std::min<int>(choice / options.preferred_share() * view_count, view_count - 1);
  const double variance = std::pow(Radians(options.preferred_width_degrees()), 2);
  const double cosine = 1 + variance * std::log(std::lerp(std::exp(-2 / variance), 1.0, height));
  const double sine = std::sqrt(std::max(0.0, 1 - cosine * cosine));
  const Rotation axes = ViewRotation(Radians(views[2 * view]), Radians(views[2 * view + 1]));
  const auto beam = [&](float Vector3::* component) {
    return sine * (std::cos(azimuth) * axes.x.*component + std::sin(azimuth) * axes.y.*component) +
           cosine * axes.z.*component;
  };
  const double x = beam(&Vector3::x);
  const double y = beam(&Vector3::y);
  pose.rot_degrees = Degrees(std::atan2(y, x));
  pose.tilt_degrees = Degrees(std::atan2(std::hypot(x, y), beam(&Vector3::z)));
}

}  // namespace

absl::Status CheckOptions(const SimulateOptions& options, int models) {
  const auto refuse = [](const auto&... words) {
    return absl::InvalidArgumentError(absl::StrCat(words...));
  };
  if (options.snr_size() > 2) return refuse("--snr takes one value, or the two ends of a range");
  if (options.defocus_micrometres_size() > 2) {
    return refuse("--defocus takes one value, or the two ends of a range");
  }
  if (options.preferred_views_degrees_size() % 2 != 0) {
    return refuse("--preferred-views takes two angles for each view: rot and tilt");
  }
  const Numbers& weights = options.populations();
  if (!weights.empty() && weights.size() != models) {
    return refuse("--populations has ", weights.size(), " values, but there are ", models,
                  " models");
  }
  if (!weights.empty() && std::ranges::max(weights) == 0) return refuse("--populations are all 0");
  if (options.shift_angstrom() > options.box_pixels() * options.pixel_angstrom() / 6) {
    return refuse("--shift is over a sixth of the box, so particles would leave their images");
  }
  return absl::OkStatus();
}

std::vector<double> Populations(const SimulateOptions& options, int models) {
  std::vector<double> shares(options.populations().begin(), options.populations().end());
  shares.resize(models, 1);
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (double& share : shares) share /= total;
  return shares;
}

std::vector<Truth> DrawTruth(const SimulateOptions& options, int models) {
  std::vector<Truth> particles(options.count());
  DrawModels(options, models, particles);
  const Range snr = RangeOf(options.snr(), {0.01, 0.1});
  const Range defocus_micrometres = RangeOf(options.defocus_micrometres(), {0.5, 3});
  Random junk(options.seed(), kJunk);
  Random views(options.seed(), kViews);
  Random random(options.seed(), kRest);
  for (int64_t row = 0; Truth & particle : particles) {
    particle.row = row++;
    if (const double place = junk.Uniform(); place < options.junk_share()) {
      particle.content = 2 * place < options.junk_share() ? Content::kNothing : Content::kClump;
    }
    DrawView(options, views, particle.pose);
    particle.pose.psi_degrees = random.Uniform(-180, 180);
    particle.pose.origin_x_angstrom = options.shift_angstrom() * random.Normal();
    particle.pose.origin_y_angstrom = options.shift_angstrom() * random.Normal();
    const double mean =
        1e4 * std::lerp(defocus_micrometres.low, defocus_micrometres.high, random.Uniform());
    const double difference = options.astigmatism_angstrom() * random.Uniform();
    particle.defocus_u_angstrom = mean + difference / 2;
    particle.defocus_v_angstrom = mean - difference / 2;
    particle.defocus_angle_degrees = random.Uniform(0, 180);
    particle.snr = snr.low * std::pow(snr.high / snr.low, random.Uniform());
    if (particle.content == Content::kNothing) particle.snr = 0;
    particle.seed = random.Uniform(0, 0x1p63);
  }
  return particles;
}

Ctf CtfOf(const Truth& truth, const SimulateOptions& options) {
  return {.defocus_u_angstrom = truth.defocus_u_angstrom,
          .defocus_v_angstrom = truth.defocus_v_angstrom,
          .defocus_angle_degrees = truth.defocus_angle_degrees,
          .voltage_kv = options.voltage_kv(),
          .spherical_aberration_mm = options.spherical_aberration_mm(),
          .amplitude_contrast = options.amplitude_contrast(),
          .phase_shift_degrees = options.phase_shift_degrees(),
          .b_factor_angstrom2 = options.b_factor_angstrom2()};
}

}  // namespace thaw::simulate
