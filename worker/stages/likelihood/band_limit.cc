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

// Shells are dropped, and the B-factor changed, only for a gain of this many deviations.
constexpr double kSignificance = 3;
// Models of equal sharpness but other shapes can seem to differ by this many nats of amplitude.
constexpr double kSlightBlur = 0.3;

double Decay(double b_factor_angstrom2, double shell, double box_angstrom) {
  return b_factor_angstrom2 / 4 * std::pow(shell / box_angstrom, 2);
}

// From the slope of the logarithm of each model's power, over the first one's, against k².
std::vector<double> BlurOfModels(const std::vector<std::vector<double>>& powers,
                                 double box_angstrom) {
  std::vector<double> blur;
  double edge_decay = 0;
  for (const std::vector<double>& power : powers) {
    double total = 0, x = 0, y = 0, xx = 0, xy = 0;
    for (size_t shell = 1; shell < power.size(); ++shell) {
      if (power[shell] <= 0 || powers[0][shell] <= 0) continue;
      const double weight = std::min(power[shell], powers[0][shell]) * shell * shell;
      const double decay = Decay(1, shell, box_angstrom);
      const double loss = std::log(powers[0][shell] / power[shell]) / 2;
      total += weight, x += weight * decay, y += weight * loss;
      xx += weight * decay * decay, xy += weight * decay * loss;
    }
    const double spread = xx * total - x * x;
    blur.push_back(spread > 0 ? (xy * total - x * y) / spread : 0);
    if (blur.size() == 1 && spread > 0) edge_decay = (x + 2 * std::sqrt(spread)) / total;
  }
  const double least = std::ranges::min(blur);
  for (double& value : blur) value = (value - least) * edge_decay > kSlightBlur ? value - least : 0;
  return blur;
}

// The particles' evidence, were the B-factor of the sharpest model changed.
class ChangedDetail {
 public:
  ChangedDetail(std::span<const DetailEvidence> particles, double box_angstrom)
      : particles_(particles), box_angstrom_(box_angstrom) {}

  // Calls visit(shell, evidence), where each particle has the contrast that then suits it best.
  // Returns the mean of those contrasts, relative to that of the evidence.
  double ForEachShell(double change_angstrom2, size_t last_shell, const auto& visit) const {
    ShellEvidence all;
    std::vector<ShellEvidence> changed(last_shell + 1);
    for (const DetailEvidence& particle : particles_) {
      ShellEvidence sum;
      for (size_t shell = 0; shell <= last_shell; ++shell) {
        const double factor = std::exp(
            -Decay(change_angstrom2 - particle.model_blur_angstrom2, shell, box_angstrom_));
        changed[shell] = {factor * particle.shells[shell].correlation,
                          factor * factor * particle.shells[shell].norm};
        sum += changed[shell];
      }
      if (sum.correlation <= 0 || sum.norm <= 0) continue;
      const double contrast = sum.correlation / sum.norm;
      for (size_t shell = 0; shell <= last_shell; ++shell) {
        visit(shell, ShellEvidence{contrast * changed[shell].correlation,
                                   contrast * contrast * changed[shell].norm});
      }
      all += sum;
    }
    return all.norm > 0 ? all.correlation / all.norm : 1;
  }

  // The change that raises the likelihood most, or 0 if that is not significant.
  double BestChange(double present_angstrom2, size_t last_shell) const {
    const auto log_likelihood = [&](double change) {
      double total = 0;
      ForEachShell(change, last_shell, [&](size_t, ShellEvidence shell) { total += shell.Gain(); });
      return total;
    };
    // The last shell's amplitude may change by up to a factor of e⁴ at a time.
    const double step = 0.1 / Decay(1, last_shell, box_angstrom_);
    double best = 0;
    double highest = log_likelihood(0) + kSignificance * kSignificance / 2;
    for (int steps = -40; steps <= 40; ++steps) {
      const double change = std::max(steps * step, -std::max(present_angstrom2, 0.0));
      if (const double value = log_likelihood(change); value > highest)
        highest = value, best = change;
    }
    return best;
  }

 private:
  std::span<const DetailEvidence> particles_;
  double box_angstrom_;
};

size_t SupportedShell(std::span<const ShellEvidence> shells) {
  size_t supported = shells.size() - 1;
  double largest_loss = 0;
  ShellEvidence beyond;
  for (size_t shell = shells.size() - 1; shell > 1; --shell) {
    beyond += shells[shell];
    if (-beyond.Gain() > std::max(largest_loss, kSignificance * std::sqrt(2 * beyond.norm))) {
      largest_loss = -beyond.Gain();
      supported = shell - 1;
    }
  }
  return supported;
}

}  // namespace

absl::StatusOr<ModelSpectra> MeasureModelSpectra(const Settings& settings, const Models& models,
                                                 const Survey& survey,
                                                 std::span<const int> listed) {
  const double box_angstrom = settings.box_pixels * settings.pixel_angstrom;
  const int radius = std::lround(survey.highest_band_per_angstrom * box_angstrom);
  const std::array<std::array<int, 3>, 3> planes = {
      {{radius, radius, 0}, {radius, 0, radius}, {0, radius, radius}}};
  std::vector<std::vector<std::complex<float>>> transforms(listed.size());
  std::vector<std::optional<BodyFilter>> filters(listed.size());
  THAW_RETURN_IF_ERROR(ParallelFor(
      listed.size(),
      [&](int index) -> absl::Status {
        THAW_ASSIGN_OR_RETURN(const auto body, LoadBody(models, survey, listed[index]));
        filters[index].emplace(survey.fit, *body);
        for (const std::array<int, 3>& plane : planes) {
          const AlignedVector<std::complex<float>> values =
              Transform(*body, {box_angstrom, plane, survey.shapes[listed[index]].centre_angstrom});
          transforms[index].insert(transforms[index].end(), values.begin(), values.end());
        }
        return absl::OkStatus();
      },
      ModelThreads(settings)));

  ModelSpectra spectra{std::vector<double>(radius + 1), std::vector<double>(radius + 1)};
  std::vector<std::vector<double>> powers(listed.size(), spectra.power);
  std::vector<int> count(radius + 1);
  std::vector<std::vector<double>> gains(listed.size());
  for (size_t index = 0; index < listed.size(); ++index) {
    for (int shell = 0; shell <= radius; ++shell)
      gains[index].push_back((*filters[index])(shell / box_angstrom));
  }
  const auto filtered = [&](size_t index, size_t point, int shell) {
    return std::complex<double>(transforms[index][point]) * gains[index][shell];
  };
  size_t point = 0;
  for (const auto& [width, height, depth] : planes) {
    for (int z = -depth; z <= depth; ++z) {
      for (int y = -height; y <= height; ++y) {
        for (int x = 0; x <= width; ++x, ++point) {
          const int shell = std::lround(std::sqrt(x * x + y * y + z * z));
          if (shell > radius) continue;
          for (size_t index = 0; index < listed.size(); ++index) {
            const std::complex<double> value = filtered(index, point, shell);
            const std::complex<double> previous = filtered(index > 0 ? index - 1 : 0, point, shell);
            ++count[shell];
            powers[index][shell] += std::norm(value);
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
  spectra.blur_angstrom2 = BlurOfModels(powers, box_angstrom);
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

DetailFit FitDetail(std::span<const DetailEvidence> particles, double present_b_factor_angstrom2,
                    double box_angstrom, bool may_drop_shells) {
  const ChangedDetail detail(particles, box_angstrom);
  size_t last_shell = particles.front().shells.size() - 1;
  double change = detail.BestChange(present_b_factor_angstrom2, last_shell);
  if (may_drop_shells) {
    std::vector<ShellEvidence> shells(last_shell + 1);
    detail.ForEachShell(change, last_shell,
                        [&](size_t shell, ShellEvidence evidence) { shells[shell] += evidence; });
    last_shell = SupportedShell(shells);
    if (last_shell + 1 < shells.size()) {
      change = detail.BestChange(present_b_factor_angstrom2, last_shell);
    }
  }
  const double contrast = detail.ForEachShell(change, last_shell, [](size_t, ShellEvidence) {});
  ShellEvidence unchanged;
  for (const DetailEvidence& particle : particles) {
    for (size_t shell = 0; shell <= last_shell; ++shell) unchanged += particle.shells[shell];
  }
  const bool rescale = change != 0 && unchanged.correlation > 0;
  return {present_b_factor_angstrom2 + change,
          rescale ? contrast * unchanged.norm / unchanged.correlation : 1, last_shell};
}

std::optional<Envelope> FitEnvelope(std::span<const DetailEvidence> particles,
                                    const Envelope& present, double box_angstrom) {
  constexpr double kNeededNats = 10;
  // The share of the signal's power by which a change must alter it, beyond a new contrast.
  constexpr double kLeastChange = 1e-3;
  const size_t shells = particles.front().shells.size();
  struct Trial {
    Envelope envelope;
    double nats = 0, change = 0;
  };
  const auto attempt = [&](double b_factor, double solvent) {
    std::vector<double> gain(shells);
    for (size_t shell = 0; shell < shells; ++shell) {
      gain[shell] = std::exp(-Decay(b_factor - present.b_factor_angstrom2, shell, box_angstrom)) *
                    ModelFit::SolventGain(solvent, shell / box_angstrom) /
                    ModelFit::SolventGain(present.solvent, shell / box_angstrom);
    }
    Trial trial{{b_factor, solvent}};
    double before = 1e-30, mixed = 0, after = 1e-30;
    for (const DetailEvidence& particle : particles) {
      ShellEvidence sum;
      for (size_t shell = 0; shell < shells; ++shell) {
        const auto [correlation, norm] = particle.shells[shell];
        sum += {gain[shell] * correlation, gain[shell] * gain[shell] * norm};
        before += norm, mixed += gain[shell] * norm;
      }
      after += sum.norm;
      if (sum.correlation > 0) trial.nats += sum.correlation * sum.correlation / sum.norm;
    }
    trial.envelope.contrast_factor = mixed / after;
    trial.change = 1 - mixed * mixed / (before * after);
    return trial;
  };
  const double step = 0.1 / Decay(1, shells - 1, box_angstrom);
  const auto best_with = [&](double solvent) {
    Trial best = attempt(present.b_factor_angstrom2, solvent);
    for (int steps = -20; steps <= 20; ++steps) {
      const double b_factor = present.b_factor_angstrom2 + steps * step;
      if (-Decay(b_factor, shells - 1, box_angstrom) > kMostSharpeningNats) continue;
      if (const Trial trial = attempt(b_factor, solvent); trial.nats > best.nats) best = trial;
    }
    return best;
  };
  Trial best = best_with(present.solvent);
  double to_beat = best.nats + kNeededNats;
  for (int step_of_solvent = 0; step_of_solvent <= 18; ++step_of_solvent) {
    const Trial trial = best_with(0.05 * step_of_solvent);
    if (trial.nats > to_beat) best = trial, to_beat = trial.nats;
  }
  if (best.nats < attempt(present.b_factor_angstrom2, present.solvent).nats + kNeededNats ||
      best.change < kLeastChange) {
    return std::nullopt;
  }
  return best.envelope;
}

}  // namespace thaw::likelihood
