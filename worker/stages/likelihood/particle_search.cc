#include "worker/stages/likelihood/particle_search.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "proto/status_macros.h"
#include "worker/physics/log_sum.h"

namespace thaw::likelihood {
namespace {

// The prior on defocus is covered this far, in its deviations.
constexpr double kDefocusReach = 3.5;
// Low frequencies find the defocus to about this, so a first grid as fine misses no peak.
constexpr double kWidestDefocusStepAngstrom = 2500;
// Intervals with a smaller tempered share, for every model, are not refined.
constexpr double kSmallestDefocusShare = 0.005;

// One particle's integral over defocus. It refines a grid by thirds, so that each centre is used
// again, until it resolves the peaks. As with poses, the intervals that matter least stay as they
// are. Those that hold the mass are then redone with the particle's own effort.
class DefocusGrid {
 public:
  DefocusGrid(const DefocusPrior& prior, const search::Query& particle)
      : particle_(particle),
        sigma_angstrom_(prior.sigma_angstrom),
        width_angstrom_(std::min(1.4 * sigma_angstrom_, kWidestDefocusStepAngstrom)) {
    const double stated = (particle.ctf.defocus_u_angstrom + particle.ctf.defocus_v_angstrom) / 2;
    const int reach = std::lround(kDefocusReach * sigma_angstrom_ / width_angstrom_ - 0.5);
    for (int step = -reach; step <= reach; ++step) {
      // Overfocus would pass for inverted contrast, and no one images there.
      if (step >= 0 || stated + step * width_angstrom_ >= 0) Add(step * width_angstrom_);
    }
  }

  // Nothing once it is finished.
  void AppendQueries(std::vector<search::Query>& queries) const {
    for (const size_t index : pending_) {
      search::Query& query = queries.emplace_back(particle_);
      query.ctf = WithDefocusChange(query.ctf, intervals_[index].centre_angstrom);
      if (exploring_) query.effort = kExploringEffort;
    }
  }

  // Takes its answers from the front.
  void Advance(std::span<search::Integral>& answers) {
    for (const size_t index : std::exchange(pending_, {})) {
      intervals_[index].poses = std::move(answers.front());
      answers = answers.subspan(1);
    }
    if (!exploring_ || intervals_.front().poses.is_blank()) return;
    const double deviation = MostProbable().poses.peak.focus_width_angstrom2 /
                             (kPi * WavelengthAngstrom(particle_.ctf.voltage_kv));
    if (width_angstrom_ >= 1.8 * deviation)
      Refine(1 + std::pow(width_angstrom_ / deviation, 2) / 12);
    if (!pending_.empty()) return;
    exploring_ = false;
    if (particle_.effort > kExploringEffort) pending_ = Important(1);
  }

  ParticleIntegral Total() const {
    ParticleIntegral total{MostProbable().poses, MostProbable().centre_angstrom};
    for (size_t model = 0; model < total.poses.log_likelihood.size(); ++model) {
      if (std::isnan(total.poses.log_likelihood[model])) continue;
      total.poses.log_likelihood[model] =
          LogTotal(model, 1) - std::log(std::sqrt(2 * kPi) * sigma_angstrom_);
    }
    return total;
  }

 private:
  struct Interval {
    double centre_angstrom = 0;
    double width_angstrom = 0;
    search::Integral poses;
  };

  void Add(double centre_angstrom) {
    pending_.push_back(intervals_.size());
    intervals_.push_back({centre_angstrom, width_angstrom_});
  }

  void Refine(double temperature) {
    const double parent_width = std::exchange(width_angstrom_, width_angstrom_ / 3);
    for (const size_t index : Important(temperature)) {
      if (intervals_[index].width_angstrom != parent_width) continue;
      intervals_[index].width_angstrom = width_angstrom_;
      for (const int side : {-1, 1})
        Add(intervals_[index].centre_angstrom + side * width_angstrom_);
    }
  }

  double LogDensity(const Interval& interval, int model) const {
    return interval.poses.log_likelihood[model] -
           std::pow(interval.centre_angstrom / sigma_angstrom_, 2) / 2;
  }
  double LogMass(const Interval& interval, int model, double temperature) const {
    return LogDensity(interval, model) / temperature + std::log(interval.width_angstrom);
  }
  double LogTotal(int model, double temperature) const {
    double total = -HUGE_VAL;
    for (const Interval& interval : intervals_) {
      total = LogAddExp(total, LogMass(interval, model, temperature));
    }
    return total;
  }

  const Interval& MostProbable() const {
    return *std::ranges::max_element(intervals_, {}, [&](const Interval& interval) {
      return LogDensity(interval, interval.poses.peak.best.model);
    });
  }

  std::vector<size_t> Important(double temperature) const {
    std::vector<double> least(intervals_.front().poses.log_likelihood.size());
    for (size_t model = 0; model < least.size(); ++model) {
      least[model] = LogTotal(model, temperature) + std::log(kSmallestDefocusShare);
    }
    std::vector<size_t> important;
    for (size_t index = 0; index < intervals_.size(); ++index) {
      size_t model = 0;
      while (model < least.size() && LogMass(intervals_[index], model, temperature) <= least[model])
        ++model;
      if (model < least.size()) important.push_back(index);
    }
    return important;
  }

  search::Query particle_;
  double sigma_angstrom_;
  double width_angstrom_;  // Of the finest intervals.
  bool exploring_ = true;
  std::vector<Interval> intervals_;
  std::vector<size_t> pending_;
};

}  // namespace

search::Query QueryFor(const Settings& settings, const Calibration& calibration,
                       const Particle& particle) {
  search::Query query{.image = particle.image,
                      .ctf = particle.ctf,
                      .effort = settings.effort,
                      .axis_modes = particle.axis_modes,
                      .draws = settings.draws,
                      .seed = settings.seed << 32 ^ particle.row};
  query.ctf.b_factor_angstrom2 += calibration.b_factor_angstrom2;
  if (settings.local_sigma_degrees) query.prior = calibration.frames.WithHand(*particle.pose);
  return query;
}

Ctf WithDefocusChange(Ctf ctf, double change_angstrom) {
  ctf.defocus_u_angstrom += change_angstrom;
  ctf.defocus_v_angstrom += change_angstrom;
  return ctf;
}

absl::StatusOr<std::vector<ParticleIntegral>> IntegrateParticles(
    const std::optional<DefocusPrior>& defocus, std::span<const search::Query> particles,
    IntegratePoses integrate) {
  std::vector<ParticleIntegral> integrals(particles.size());
  if (!defocus) {
    THAW_ASSIGN_OR_RETURN(std::vector<search::Integral> answers, integrate(particles));
    for (size_t i = 0; i < answers.size(); ++i) integrals[i].poses = std::move(answers[i]);
    return integrals;
  }
  std::vector<DefocusGrid> grids;
  grids.reserve(particles.size());
  for (const search::Query& particle : particles) grids.emplace_back(*defocus, particle);
  while (true) {
    std::vector<search::Query> queries;
    for (const DefocusGrid& grid : grids) grid.AppendQueries(queries);
    if (queries.empty()) break;
    THAW_ASSIGN_OR_RETURN(std::vector<search::Integral> answers, integrate(queries));
    std::span<search::Integral> left = answers;
    for (DefocusGrid& grid : grids) grid.Advance(left);
  }
  std::ranges::transform(grids, integrals.begin(), &DefocusGrid::Total);
  return integrals;
}

std::vector<std::complex<float>> Project(const ModelBlock& block, int lane,
                                         const FrequencyLattice& lattice, const Pose& pose,
                                         float scale) {
  const Rotation rotation = RotationOf(pose);
  const Vector3 offset =
      rotation * Vector3{block.offsets.x[lane], block.offsets.y[lane], block.offsets.z[lane]};
  const SliceValues slice = block.projector.Cut(
      lattice.frequencies, lattice.chunks(), {rotation.x * scale, rotation.y * scale, rotation.z});
  std::vector<std::complex<float>> values(lattice.points.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const float kx = lattice.frequencies.x[i];
    const float ky = lattice.frequencies.y[i];
    const float turns =
        kx * (pose.origin_x_angstrom - offset.x) + ky * (pose.origin_y_angstrom - offset.y);
    values[i] = std::complex(slice.real[i][lane], slice.imaginary[i][lane]) *
                std::polar<float>(1, 2 * kPi * turns);
  }
  return values;
}

void ApplyCtf(const Ctf& ctf, const FrequencyLattice& lattice,
              std::span<std::complex<float>> values) {
  const CtfFunction transfer(ctf);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] *= transfer(lattice.frequencies.x[i], lattice.frequencies.y[i]);
  }
}

}  // namespace thaw::likelihood
