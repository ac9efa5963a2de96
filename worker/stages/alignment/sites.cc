#include "worker/stages/alignment/sites.h"

#include <algorithm>
#include <cmath>

#include "worker/io/text.h"

namespace thaw::alignment {
namespace {

// How far a protein leans from the normal that the outline implies.
constexpr double kWobbleRadians = 10 * kPi / 180;
// The outline says little about the shape above and below it: an error in place, over the radius.
constexpr double kShapeError = 0.03;
constexpr double kSmallestSphereAngstrom = 20;

// The posterior of the tilt, up to 90°, for centres spread evenly over a sphere.
struct Tilts {
  double density = 0;  // Of the place, per area, up to a constant.
  double mean_radians = 0, variance = 0;
  double direction_error_radians = 0;
};

Tilts TiltsOn(double sphere_angstrom, double distance_angstrom, double error_angstrom) {
  constexpr int kSteps = 48;
  const double sphere = std::max(sphere_angstrom, kSmallestSphereAngstrom);
  const double error = std::hypot(error_angstrom, kShapeError * sphere);
  // A pick that is far outside is a poor pick, and no proof of anything.
  const double distance = std::min(distance_angstrom, sphere + 3 * error);
  double total = 0, first = 0, second = 0;
  for (int step = 0; step < kSteps; ++step) {
    const double tilt = (step + 0.5) * kPi / 2 / kSteps;
    const double ring = sphere * std::sin(tilt);
    // A Gaussian averaged around the ring, with e⁻ˣ I₀(x) taken as 1 / √(1 + 2πx).
    const double weight = std::sin(tilt) * std::exp(-std::pow((distance - ring) / error, 2) / 2) /
                          std::sqrt(1 + 2 * kPi * distance * ring / (error * error));
    total += weight;
    first += weight * tilt;
    second += weight * tilt * tilt;
  }
  const double mean = first / total;
  return {total / (error * error), mean, std::max(0.0, second / total - mean * mean),
          error / sphere};
}

}  // namespace

absl::StatusOr<std::vector<Site>> ReadSites(const io::ParticleTable& table) {
  const io::StarTable& rows = table.particles();
  std::vector<Site> sites;
  if (!rows.Column(kSiteLabels[0])) return sites;
  std::array<int, kSiteLabels.size()> columns{};
  for (size_t i = 0; i < columns.size(); ++i) {
    columns[i] = rows.Column(kSiteLabels[i]).value_or(-1);
    if (columns[i] >= 0) continue;
    return io::BadInput(table.star.name(), "has ", kSiteLabels[0], " but not ", kSiteLabels[i]);
  }
  sites.reserve(rows.rows.size());
  std::vector<std::string_view> values;
  for (size_t row = 0; row < rows.rows.size(); ++row) {
    io::SplitStarRow(rows.rows[row], values);
    std::array<double, kSiteLabels.size()> numbers{};
    for (size_t i = 0; i < columns.size(); ++i) {
      numbers[i] = io::ParseNumber(values[columns[i]]).value_or(NAN);
      if (numbers[i] >= (i < 2 ? 0 : -720) && numbers[i] <= 1e5) continue;
      return io::BadInput(table.Locate(row), kSiteLabels[i], " cannot be ",
                          io::Quoted(values[columns[i]]));
    }
    sites.push_back({numbers[0], numbers[1], numbers[2]});
  }
  if (std::ranges::none_of(sites, &Site::on_vesicle)) sites.clear();
  return sites;
}

Modes ModesOf(const Site& site, const Seating& seating) {
  Modes modes;
  for (const int inside_out : {0, 1}) {
    const Tilts tilts =
        TiltsOn(site.radius_angstrom + (inside_out ? -1 : 1) * seating.height_angstrom,
                site.distance_angstrom, seating.place_error_angstrom);
    AxisMode mode{
        .weight = tilts.density * std::abs(inside_out - seating.right_side_out_share),
        .tilt_degrees = Degrees(tilts.mean_radians),
        .psi_degrees = std::remainder((inside_out ? 0 : 180) - site.normal_degrees, 360),
        .tilt_sigma_degrees = Degrees(std::sqrt(tilts.variance + kWobbleRadians * kWobbleRadians)),
        .psi_sigma_degrees = Degrees(std::hypot(kWobbleRadians, tilts.direction_error_radians) /
                                     std::sin(tilts.mean_radians))};
    modes[2 * inside_out] = mode;
    mode.tilt_degrees = 180 - mode.tilt_degrees;
    modes[2 * inside_out + 1] = mode;
  }
  const double total = 2 * (modes[0].weight + modes[2].weight);
  for (AxisMode& mode : modes) mode.weight /= total;
  return modes;
}

Pose DrawPose(const Modes& modes, std::mt19937_64& random) {
  const AxisMode& mode = modes[std::discrete_distribution(
      {modes[0].weight, modes[1].weight, modes[2].weight, modes[3].weight})(random)];
  // Half the width: the middle of a mode gives a sharper first map than its tails would.
  std::normal_distribution<double> normal(0, 0.5);
  return {std::uniform_real_distribution<double>(-180, 180)(random),
          mode.tilt_degrees + mode.tilt_sigma_degrees * normal(random),
          mode.psi_degrees + mode.psi_sigma_degrees * normal(random)};
}

double RightSideOut(const Modes& modes, std::span<const Pose> poses) {
  const AxisPrior outward({modes.data(), 2}, 0), inward({modes.data() + 2, 2}, 0);
  double probability = 0;
  for (const Pose& pose : poses) {
    const float tilt = Radians(pose.tilt_degrees), psi = Radians(pose.psi_degrees);
    const double log_odds = outward.LogDensity(tilt, psi) - inward.LogDensity(tilt, psi) +
                            std::log(modes[0].weight / modes[2].weight);
    probability += 1 / (1 + std::exp(-log_odds)) / poses.size();
  }
  return probability;
}

Seating FitSeating(std::span<const Site> sites) {
  constexpr int kMostSites = 1500;
  constexpr int kHighestAngstrom = 150;
  std::vector<Site> some;
  std::ranges::copy_if(sites, std::back_inserter(some), &Site::on_vesicle);
  const size_t stride = some.size() / kMostSites + 1;
  Seating best;
  double best_score = -HUGE_VAL;
  for (int height = 0; height <= kHighestAngstrom; height += 10) {
    std::array<double, 10> scores{};
    const auto share_of = [&](int i) { return (i + 0.5) / scores.size(); };
    for (size_t i = 0; i < some.size(); i += stride) {
      const auto density = [&](int sign) {
        return TiltsOn(some[i].radius_angstrom + sign * height, some[i].distance_angstrom,
                       best.place_error_angstrom)
            .density;
      };
      const double inner = density(-1), outer = density(1);
      for (size_t j = 0; j < scores.size(); ++j)
        scores[j] += std::log(std::lerp(inner, outer, share_of(j)));
    }
    const auto top = std::ranges::max_element(scores);
    if (*top <= best_score) continue;
    best_score = *top;
    best.height_angstrom = height;
    // With no height the places favour neither side. Unequal shares let a map tell them apart.
    best.right_side_out_share = height == 0 ? 0.7 : share_of(top - scores.begin());
  }
  return best;
}

double HeightOfPick(const Site& site, const Pose& pose) {
  const double outward = -std::sin(Radians(pose.tilt_degrees)) *
                         std::cos(Radians(pose.psi_degrees + site.normal_degrees));
  if (std::abs(outward) < 0.9) return NAN;
  return site.distance_angstrom / outward - std::copysign(site.radius_angstrom, outward);
}

double HeightOfOrigin(Site site, const Pose& pose) {
  const double normal = Radians(site.normal_degrees);
  site.distance_angstrom -=
      pose.origin_x_angstrom * std::cos(normal) + pose.origin_y_angstrom * std::sin(normal);
  return HeightOfPick(site, pose);
}

}  // namespace thaw::alignment
