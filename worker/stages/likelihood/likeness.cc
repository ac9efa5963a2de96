#include "worker/stages/likelihood/likeness.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "proto/status_macros.h"
#include "worker/compute/parallel.h"

namespace thaw::likelihood {
namespace {

// In cycles per diameter. Below the first, power depends on the conformation.
constexpr int kFirstDetailShell = 7;
constexpr int kLastPowerShell = 48;
constexpr int kLastShapeShell = 10;
// Shells with less than this share of the first's power say nothing of the blur.
constexpr double kFaintestPower = 1e-3;
// Maps are left alone unless their amplitudes differ by this many nats at the last such shell…
constexpr double kNoticeableNats = 0.1;
// … or one has this much less power in a shell than its blur explains.
constexpr double kCutOffFactor = 2;

std::vector<double> RadialPower(const Volume& body, double period_angstrom, int last_shell) {
  const auto values = Transform(body, {period_angstrom, {last_shell, last_shell, last_shell}});
  std::vector<double> power(last_shell + 1), count(last_shell + 1);
  ForEachPoint(last_shell, [&](size_t index, float radius) {
    const int shell = std::lrint(radius);
    if (shell <= last_shell) power[shell] += std::norm(values[index]), ++count[shell];
  });
  for (int shell = 0; shell <= last_shell; ++shell) power[shell] /= count[shell];
  return power;
}

struct Slope {
  double per_shell2 = 0;  // Of the logarithm of amplitude. Zero unless significant.
  int end_shell = 0;
};

Slope SlopeOver(std::span<const double> power, std::span<const double> reference) {
  constexpr int kFewestShells = 5;
  Slope slope{.end_shell = kFirstDetailShell};
  double total = 0, x = 0, y = 0, xx = 0, xy = 0, yy = 0;
  for (int& shell = slope.end_shell; shell < std::ssize(power); ++shell) {
    if (power[shell] <= kFaintestPower * power[kFirstDetailShell] ||
        reference[shell] <= kFaintestPower * reference[kFirstDetailShell]) {
      break;
    }
    const double square = shell * shell, nats = std::log(power[shell] / reference[shell]) / 2;
    total += square, x += square * square, y += square * nats;
    xx += square * square * square, xy += square * square * nats, yy += square * nats * nats;
  }
  const int shells = slope.end_shell - kFirstDetailShell;
  if (shells < kFewestShells) return slope;
  xx -= x * x / total, xy -= x * y / total, yy -= y * y / total;
  const double explained = xy * xy / xx;
  if (explained * (shells - 2) > 16 * (yy - explained)) slope.per_shell2 = xy / xx;
  return slope;
}

bool HasMoreDetail(double power, double than, int shell) {
  return shell >= 2 * kFirstDetailShell && power > kCutOffFactor * than;
}

// The blurriest map's power, less where another is cut off. Empty if all are alike.
std::vector<double> CommonPower(const std::vector<std::vector<double>>& powers) {
  std::vector<double> common = std::ranges::min(powers, {}, [&](const std::vector<double>& power) {
    return SlopeOver(power, powers.front()).per_shell2;
  });
  bool unlike = false;
  for (const std::vector<double>& power : powers) {
    const Slope slope = SlopeOver(power, common);
    unlike |= slope.per_shell2 * slope.end_shell * slope.end_shell > kNoticeableNats;
  }
  for (int shell = 2 * kFirstDetailShell; shell < std::ssize(common); ++shell) {
    const auto [least, most] = std::ranges::minmax_element(
        powers, {}, [&](const std::vector<double>& power) { return power[shell]; });
    if (HasMoreDetail(common[shell], (*least)[shell], shell)) common[shell] = (*least)[shell];
    unlike |= HasMoreDetail((*most)[shell], common[shell], shell) &&
              (*most)[shell] > kFaintestPower * (*most)[kFirstDetailShell];
  }
  if (!unlike) common.clear();
  return common;
}

// Centred, blurred and of unit length.
AlignedVector<std::complex<float>> Outline(const Volume& body, const Survey& survey, int model) {
  const double period = 2 * survey.radius_angstrom;
  auto values = Transform(body, {period,
                                 {kLastShapeShell, kLastShapeShell, kLastShapeShell},
                                 survey.shapes[model].centre_angstrom});
  const double width = 2 * kPi * survey.lever_angstrom / 3 / period;
  double length2 = 0;
  ForEachPoint(kLastShapeShell, [&](size_t index, float radius) {
    // The plane x = 0 holds both of each pair ±k.
    const double share = index % (kLastShapeShell + 1) == 0 ? 0.5 : 1;
    values[index] *= std::sqrt(share) * std::exp(-std::pow(width * radius, 2) / 2);
    length2 += std::norm(values[index]);
  });
  for (std::complex<float>& value : values) value /= std::sqrt(length2);
  return values;
}

}  // namespace

absl::StatusOr<Likeness> CompareModels(const Settings& settings, const Models& models,
                                       const Survey& survey) {
  const int count = survey.shapes.size();
  Likeness likeness{.power_period_angstrom = 2 * survey.radius_angstrom};
  const int last_shell = std::min<int>(
      kLastPowerShell, survey.highest_band_per_angstrom * likeness.power_period_angstrom);
  const bool compare_power =
      settings.fit_models && models.are_maps && count > 1 && last_shell > kFirstDetailShell;
  std::vector<std::vector<double>> powers(count);
  std::vector<AlignedVector<std::complex<float>>> outlines(count);
  const auto measure = [&](int model) -> absl::Status {
    THAW_ASSIGN_OR_RETURN(const auto body, LoadBody(models, survey, model));
    outlines[model] = Outline(*body, survey, model);
    if (compare_power)
      powers[model] = RadialPower(*body, likeness.power_period_angstrom, last_shell);
    return absl::OkStatus();
  };
  THAW_RETURN_IF_ERROR(ParallelFor(count, measure, ModelThreads(settings)));
  if (compare_power) likeness.common_power = CommonPower(powers);

  for (int model = 1; model < count; ++model) {
    likeness.spacing.push_back(std::sqrt(std::inner_product(
        outlines[model].begin(), outlines[model].end(), outlines[model - 1].begin(), 0.0,
        std::plus(), [](auto a, auto b) { return std::norm(a - b); })));
  }
  const double total = std::reduce(likeness.spacing.begin(), likeness.spacing.end());
  for (double& step : likeness.spacing) step = total > 0 ? step * (count - 1) / total : 1;
  return likeness;
}

std::vector<double> GainOnto(std::span<const double> common_power, const Volume& body,
                             double period_angstrom) {
  const std::vector<double> power = RadialPower(body, period_angstrom, common_power.size() - 1);
  const double slope = SlopeOver(power, common_power).per_shell2;
  std::vector<double> gain(power.size());
  for (int shell = 0; shell < std::ssize(gain); ++shell) {
    gain[shell] = std::exp(-std::max(slope, 0.0) * shell * shell);
    if (HasMoreDetail(power[shell] * gain[shell] * gain[shell], common_power[shell], shell)) {
      gain[shell] = std::sqrt(common_power[shell] / power[shell]);
    }
  }
  return gain;
}

}  // namespace thaw::likelihood
