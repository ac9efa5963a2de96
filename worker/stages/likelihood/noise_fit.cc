#include "worker/stages/likelihood/noise_fit.h"

#include <algorithm>
#include <cmath>

namespace thaw::likelihood {
namespace {

// Below this share of the strongest shell's noise, an image has been filtered to nothing.
constexpr double kFaintestNoise = 1e-5;
constexpr size_t kFewestForNeighbours = 24;

// Neighbours add to the whole box's power, but not to the noise that a particle's templates meet.
void DiscountNeighbours(std::span<const Finding> findings, std::span<const double> present,
                        std::vector<double>& whole_box) {
  if (findings.size() < kFewestForNeighbours) return;
  const std::vector<double> given = whole_box;
  // The last shells lose power to beyond the band.
  for (size_t shell = 1; shell + 3 < findings.front().in_footprint.power.size(); ++shell) {
    // A footprint mixes neighbouring shells.
    const auto around = [&](const auto& value) {
      double total = 0;
      for (size_t other = std::max<size_t>(shell, 3) - 2; other <= shell + 2; ++other) {
        total += other * (4 - std::abs(1.0 * other - shell)) * value(other);
      }
      return total;
    };
    const double expected = around([&](size_t other) { return given[other] / present[other]; });
    double sum = 0, squares = 0;
    for (const Finding& finding : findings) {
      const double ratio =
          around([&](size_t other) { return finding.in_footprint.power[other]; }) / expected;
      sum += ratio, squares += ratio * ratio;
    }
    const double mean = sum / findings.size();
    const double error = std::sqrt(std::max(squares - mean * sum, 0.0)) / findings.size();
    if (mean + 3 * error < 0.85) whole_box[shell] *= mean;
  }
  whole_box[0] = whole_box[1];
}

}  // namespace

std::vector<double> MeanPower(const std::vector<std::vector<double>>& shell_powers) {
  std::vector<double> mean(shell_powers.front().size());
  for (const std::vector<double>& power : shell_powers) {
    for (size_t shell = 0; shell < mean.size(); ++shell) {
      mean[shell] += power[shell] / shell_powers.size();
    }
  }
  const double floor = kFaintestNoise * *std::max_element(mean.begin(), mean.end());
  mean[0] = mean[1];
  std::vector<double> smooth = mean;
  for (size_t shell = 2; shell + 1 < mean.size(); ++shell) {
    smooth[shell] = std::sqrt(mean[shell] * std::sqrt(mean[shell - 1] * mean[shell + 1]));
  }
  for (double& power : smooth) power = std::max(power, floor);
  return smooth;
}

std::vector<double> FitNoise(std::span<const Finding> findings, std::span<const double> present) {
  std::vector<double> noise = MeanPower(Each(findings, &Finding::residual_power));
  DiscountNeighbours(findings, present, noise);
  return noise;
}

}  // namespace thaw::likelihood
