#include "worker/stages/likelihood/band_limit.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "proto/status_macros.h"
#include "worker/compute/parallel.h"

namespace thaw::likelihood {
namespace {

// The rest of the information would cost half as much again to compute.
constexpr double kInformationKept = 0.98;

// Shells are dropped only if together they lose this many deviations.
constexpr double kSignificance = 3;

}  // namespace

absl::StatusOr<ModelSpectra> MeasureModelSpectra(const Settings& settings, const Models& models,
                                                 const Survey& survey,
                                                 std::span<const int> listed) {
  const double box_angstrom = settings.box_pixels * settings.pixel_angstrom;
  const int radius = std::lround(survey.highest_band_per_angstrom * box_angstrom);
  const std::array<std::array<int, 3>, 3> planes = {
      {{radius, radius, 0}, {radius, 0, radius}, {0, radius, radius}}};
  std::vector<std::vector<std::complex<float>>> transforms(listed.size());
  THAW_RETURN_IF_ERROR(ParallelFor(
      listed.size(),
      [&](int index) -> absl::Status {
        THAW_ASSIGN_OR_RETURN(const Volume body, LoadBody(models, survey, listed[index]));
        for (const std::array<int, 3>& plane : planes) {
          const AlignedVector<std::complex<float>> values =
              Transform(body, {box_angstrom, plane, survey.shapes[listed[index]].centre_angstrom});
          transforms[index].insert(transforms[index].end(), values.begin(), values.end());
        }
        return absl::OkStatus();
      },
      ModelThreads(settings)));

  ModelSpectra spectra{std::vector<double>(radius + 1), std::vector<double>(radius + 1)};
  std::vector<int> count(radius + 1);
  size_t point = 0;
  for (const auto& [width, height, depth] : planes) {
    for (int z = -depth; z <= depth; ++z) {
      for (int y = -height; y <= height; ++y) {
        for (int x = 0; x <= width; ++x, ++point) {
          const int shell = std::lround(std::sqrt(x * x + y * y + z * z));
          if (shell > radius) continue;
          for (size_t index = 0; index < listed.size(); ++index) {
            const std::complex<double> value = transforms[index][point];
            const std::complex<double> previous = transforms[index > 0 ? index - 1 : 0][point];
            ++count[shell];
            spectra.power[shell] += std::norm(value);
            spectra.difference_power[shell] += std::norm(value - previous);
          }
        }
      }
    }
  }
  const auto sum = [](const std::vector<double>& values) {
    return std::accumulate(values.begin(), values.end(), 0.0);
  };
  const bool all_alike = sum(spectra.difference_power) <= 1e-10 * sum(spectra.power);
  for (int shell = 0; shell <= radius; ++shell) {
    const double points = 2 * kPi * shell / count[shell];
    if (all_alike) spectra.difference_power[shell] = spectra.power[shell] * shell * shell;
    spectra.power[shell] *= points;
    spectra.difference_power[shell] *= points;
  }
  return spectra;
}

int InformativeShell(const ModelSpectra& spectra, std::span<const double> gain) {
  const std::vector<double>& difference = spectra.difference_power;
  double left = kInformationKept *
                std::inner_product(difference.begin(), difference.end(), gain.begin(), 0.0);
  size_t shell = 0;
  while (shell + 1 < difference.size() && (left -= difference[shell] * gain[shell]) > 0) ++shell;
  return shell;
}

int SupportedShell(std::span<const ShellEvidence> shells) {
  int supported = shells.size() - 1;
  double largest_loss = 0;
  ShellEvidence beyond;
  for (int shell = shells.size() - 1; shell > 0; --shell) {
    beyond = {beyond.gain + shells[shell].gain, beyond.variance + shells[shell].variance};
    if (-beyond.gain > std::max(largest_loss, kSignificance * std::sqrt(beyond.variance))) {
      largest_loss = -beyond.gain;
      supported = shell - 1;
    }
  }
  return supported;
}

}  // namespace thaw::likelihood
