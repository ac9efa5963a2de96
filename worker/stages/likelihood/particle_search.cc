#include "worker/stages/likelihood/particle_search.h"

#include <algorithm>
#include <cmath>

#include "worker/imaging/spectrum.h"

namespace thaw::likelihood {
namespace {

// The prior on defocus is covered this far, in its deviations.
constexpr double kDefocusReach = 3.5;
// Low frequencies find the defocus to about this, so a first grid as fine misses no peak.
constexpr double kWidestDefocusStepAngstrom = 2500;
// Intervals with a smaller tempered share, for every model, are not refined.
constexpr double kSmallestDefocusShare = 0.005;

// Finding where the mass lies needs only rough integrals; those that hold it are then redone.
constexpr double kExploringEffort = 0.1;

struct DefocusInterval {
  double centre_angstrom = 0;
  double width_angstrom = 0;
  PoseIntegral poses;
};

// Refines a grid of defocus values by thirds, so that each centre is used again, until it resolves
// the peaks. As with poses, the intervals that matter least stay as they are.
template <class Integrate>
ParticleIntegral IntegrateDefocus(const Settings& settings, const Ctf& ctf, bool redo,
                                  const Integrate& integrate) {
  const double sigma = settings.defocus->sigma_angstrom;
  std::vector<DefocusInterval> intervals;
  const auto add = [&](double centre, double width) {
    intervals.push_back({centre, width, integrate(centre, kExploringEffort, nullptr)});
  };
  const auto log_density = [&](const DefocusInterval& interval, int model) {
    return interval.poses.log_likelihood[model] - std::pow(interval.centre_angstrom / sigma, 2) / 2;
  };
  double width = std::min(1.4 * sigma, kWidestDefocusStepAngstrom);
  const int reach = std::lround(kDefocusReach * sigma / width - 0.5);
  for (int step = -reach; step <= reach; ++step) {
    // Overfocus would pass for inverted contrast, and no one images there.
    const double defocus = (ctf.defocus_u_angstrom + ctf.defocus_v_angstrom) / 2 + step * width;
    if (step >= 0 || defocus >= 0) add(step * width, width);
  }
  const int models = intervals.front().poses.log_likelihood.size();
  const auto log_total = [&](int model, double temperature) {
    double total = -HUGE_VAL;
    for (const DefocusInterval& interval : intervals) {
      total = LogAddExp(
          total, log_density(interval, model) / temperature + std::log(interval.width_angstrom));
    }
    return total;
  };
  const auto most_probable = [&]() -> const DefocusInterval& {
    return *std::max_element(intervals.begin(), intervals.end(), [&](const auto& a, const auto& b) {
      return log_density(a, a.poses.best.model) < log_density(b, b.poses.best.model);
    });
  };

  const auto important = [&](double temperature, double smallest_share) {
    std::vector<bool> flags(intervals.size());
    for (int model = 0; model < models; ++model) {
      const double least = log_total(model, temperature) + std::log(smallest_share);
      for (size_t i = 0; i < intervals.size(); ++i) {
        const double log_mass =
            log_density(intervals[i], model) / temperature + std::log(intervals[i].width_angstrom);
        if (log_mass > least) flags[i] = true;
      }
    }
    return flags;
  };

  while (true) {
    const double deviation =
        most_probable().poses.focus_width_angstrom2 / (kPi * WavelengthAngstrom(ctf.voltage_kv));
    if (width < 1.8 * deviation) break;
    const double temperature = 1 + std::pow(width / deviation, 2) / 12;
    const std::vector<bool> refined = important(temperature, kSmallestDefocusShare);
    for (size_t i = 0; i < refined.size(); ++i) {
      if (!refined[i] || intervals[i].width_angstrom != width) continue;
      intervals[i].width_angstrom = width / 3;
      for (const int side : {-1, 1})
        add(intervals[i].centre_angstrom + side * width / 3, width / 3);
    }
    width /= 3;
  }

  if (redo) {
    const std::vector<bool> redone = important(1, kSmallestDefocusShare);
    for (size_t i = 0; i < intervals.size(); ++i) {
      if (!redone[i]) continue;
      intervals[i].poses = integrate(intervals[i].centre_angstrom, settings.effort, nullptr);
    }
  }

  ParticleIntegral integral{most_probable().poses, most_probable().centre_angstrom};
  for (int model = 0; model < models; ++model) {
    integral.poses.log_likelihood[model] =
        log_total(model, 1) - std::log(std::sqrt(2 * kPi) * sigma);
  }
  return integral;
}

}  // namespace

std::optional<HalfSpectrum> PrepareSpectrum(const Settings& settings, int contrast_sign,
                                            const ImageFft& fft, const Particle& particle) {
  std::optional<HalfSpectrum> spectrum = NormalisedSpectrum(fft, particle.image);
  if (!spectrum) return spectrum;
  if (contrast_sign < 0) {
    for (std::complex<float>& value : spectrum->values) value = -value;
  }
  if (settings.local_sigma_degrees) {
    Translate(*spectrum, particle.pose->origin_x_angstrom / settings.pixel_angstrom,
              particle.pose->origin_y_angstrom / settings.pixel_angstrom);
  }
  return spectrum;
}

Ctf WithDefocusChange(Ctf ctf, double change_angstrom) {
  ctf.defocus_u_angstrom += change_angstrom;
  ctf.defocus_v_angstrom += change_angstrom;
  return ctf;
}

ParticleIntegral IntegrateParticle(const SearchSpace& space, const HalfSpectrum& spectrum,
                                   const Particle& particle, Draws* draws) {
  std::optional<Rotation> prior_rotation;
  if (space.settings.local_sigma_degrees) prior_rotation = RotationOf(*particle.pose);
  const auto integrate = [&](double defocus_change_angstrom, double effort, Draws* into) {
    const FilteredImage image =
        space.filter.Apply(spectrum, WithDefocusChange(particle.ctf, defocus_change_angstrom));
    Tolerances tolerances(effort);
    // Cells that settle before they have a model cannot be drawn, so few may.
    if (into != nullptr) tolerances.smallest_first_share = 2e-4;
    return IntegratePoses(space, tolerances, image, prior_rotation, into);
  };
  if (!space.settings.defocus) return {integrate(0, space.settings.effort, draws)};
  ParticleIntegral integral =
      IntegrateDefocus(space.settings, particle.ctf, /*redo=*/draws == nullptr, integrate);
  if (draws != nullptr) integrate(integral.defocus_change_angstrom, space.settings.effort, draws);
  return integral;
}

std::vector<std::complex<float>> Project(const ModelBlock& block, int lane,
                                         const FrequencyLattice& lattice, const Pose& pose,
                                         const Ctf& ctf) {
  const Rotation rotation = RotationOf(pose);
  const Vector3 offset =
      rotation * Vector3{block.offsets.x[lane], block.offsets.y[lane], block.offsets.z[lane]};
  const SliceValues slice = block.projector.Cut(lattice.frequencies, lattice.chunks(), rotation);
  const CtfFunction transfer(ctf);
  std::vector<std::complex<float>> values(lattice.points.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const float kx = lattice.frequencies.x[i];
    const float ky = lattice.frequencies.y[i];
    const float turns =
        kx * (pose.origin_x_angstrom - offset.x) + ky * (pose.origin_y_angstrom - offset.y);
    values[i] = std::complex(slice.real[i][lane], slice.imaginary[i][lane]) * transfer(kx, ky) *
                std::polar<float>(1, 2 * kPi * turns);
  }
  return values;
}

}  // namespace thaw::likelihood
