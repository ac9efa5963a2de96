// Stochastic expectation–maximisation. Each round searches some particles under the present
// assumptions, draws poses from their posteriors, and fits the assumptions to the draws. The first
// assumptions are broad, and the band grows round by round, so a wrong start cannot hide the poses.

#include "worker/stages/likelihood/calibration.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>
#include <utility>

#include "proto/status_macros.h"
#include "worker/compute/cpu/pose_search.h"
#include "worker/compute/parallel.h"
#include "worker/compute/spectrum.h"
#include "worker/imaging/symmetry.h"
#include "worker/physics/log_sum.h"
#include "worker/stages/likelihood/band_limit.h"
#include "worker/stages/likelihood/particle_search.h"
#include "worker/stages/likelihood/prior_fit.h"
#include "worker/stages/likelihood/search_plan.h"

namespace thaw::likelihood {
namespace {

struct Round {
  uint64_t number;
  double share_of_subset;
  double band_per_angstrom;
};

// The first rounds. Their bands are in units of the coarse level's.
constexpr std::array<Round, 3> kOpeningRounds = {{{0, 0.08, 1.5}, {1, 0.12, 2}, {2, 0.25, 3}}};
// Later rounds widen the band by this much, until the data or the models end it. Detail that the
// images lack makes a search slow, so it is best found out a little at a time.
constexpr double kBandGrowth = 1.5;
// The last round is repeated, at most so often, while it changes the amplitude at the band's edge
// by so many nats.
constexpr int kMostRepeats = 3;
constexpr double kSettledDecay = 0.25;
constexpr int kFewestParticles = 24;
// Evenly spaced models stand for a longer list.
constexpr int kMostModels = kLanes;
constexpr int kDrawsPerParticle = 24;
// Fitting priors needs less precision than comparing models does.
constexpr double kEffort = 0.3;
constexpr double kFoundDefocusSigmaAngstrom = 700;
// So few particles use only the coarsest slices more than once.
constexpr double kCacheBytes = 6e7;
// Below this share of the strongest shell's noise, an image has been filtered to nothing.
constexpr double kFaintestNoise = 1e-5;

struct Observation {
  Particle particle;  // Without its image, and with the defocus found so far.
  HalfSpectrum spectrum;
};

// What one particle says under the present assumptions.
struct Finding {
  double log_evidence = 0;
  ParticleDraws draws;
  std::vector<double> residual_power;  // By shell.
  DetailEvidence detail;
  size_t observation = 0;
  double defocus_change_angstrom = 0;
};

// Averages over particles, then over neighbouring shells, where the logarithm is nearly straight.
std::vector<double> FitNoise(const std::vector<std::vector<double>>& shell_powers) {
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

class Calibrator {
 public:
  Calibrator(const Settings& settings, Survey survey, ModelSpectra spectra,
             std::vector<Observation> observations)
      : settings_(settings),
        box_angstrom_(settings.box_pixels * settings.pixel_angstrom),
        survey_(std::move(survey)),
        spectra_(std::move(spectra)),
        observations_(std::move(observations)) {
    settings_.effort = kEffort;
    survey_.spare_bytes = 0;
    std::vector<std::vector<double>> powers;
    powers.reserve(observations_.size());
    for (const Observation& observation : observations_) {
      powers.push_back(ShellPower(observation.spectrum));
    }
    learned_.noise_spectrum = FitNoise(powers);
    supported_band_ = survey_.highest_band_per_angstrom;
    highest_band_ = WantedBand();
    for (const double signal : {3, 9, 27}) {
      const double contrast = signal / TemplateNorm();
      learned_.contrast.push_back({1.0 / 3, contrast, 0.4 * contrast});
    }
    learned_.shift_scale_angstrom =
        survey_.radius_angstrom / (settings.local_sigma_degrees ? 24 : 8);
    learned_.shift_degrees_of_freedom = 20;
  }

  absl::StatusOr<Calibration> Run(const Models& models, std::span<const int> listed,
                                  const ProgressCallback& progress) {
    std::atomic<int> done = 0;
    double searches = ParticlesIn(kOpeningRounds.front()) + observations_.size();
    for (const Round& round : kOpeningRounds) searches += ParticlesIn(round);
    const auto count_search = [&] { return progress(std::min(++done / searches, 1.0)); };

    double built_band = 0;
    int repeats = 0;
    for (Round round = Opening(0);; round = RoundAfter(round)) {
      learned_.band_limit_angstrom = 1 / round.band_per_angstrom;
      if (round.band_per_angstrom > built_band) {
        built_band = std::min(
            highest_band_,
            std::max(round.band_per_angstrom,
                     kBandGrowth * kOpeningRounds.back().band_per_angstrom * CoarseBand(survey_)));
        blocks_.clear();
        THAW_ASSIGN_OR_RETURN(blocks_, BuildBlocks(settings_, models, survey_, listed, built_band));
      }
      THAW_ASSIGN_OR_RETURN(const search::Plan plan,
                            PlanSearch(settings_, learned_, survey_, blocks_, kCacheBytes));
      const cpu::PoseSearcher searcher(plan);
      THAW_ASSIGN_OR_RETURN(std::vector<Finding> findings, Examine(searcher, round, count_search));
      if (round.number == 0) {
        FlipContrast();
        THAW_ASSIGN_OR_RETURN(std::vector<Finding> flipped, Examine(searcher, round, count_search));
        if (LogEvidence(flipped) > LogEvidence(findings)) {
          findings = std::move(flipped);
        } else {
          FlipContrast();
        }
      }
      const double b_factor = learned_.b_factor_angstrom2;
      Learn(plan.tables, findings);
      if (settings_.defocus) NarrowDefocus(findings);
      if (round.share_of_subset < 1) continue;
      const double change = std::abs(learned_.b_factor_angstrom2 - b_factor);
      if (change / 4 * highest_band_ * highest_band_ < kSettledDecay || ++repeats > kMostRepeats) {
        learned_.band_limit_angstrom = 1 / std::min(highest_band_, round.band_per_angstrom);
        break;
      }
    }
    for (const double share : {0.05, 0.5, 0.95}) {
      learned_.signal_to_noise.push_back(ContrastQuantile(learned_.contrast, share) *
                                         TemplateNorm());
    }
    return learned_;
  }

 private:
  Round Opening(int number) const {
    Round round = kOpeningRounds[number];
    round.band_per_angstrom =
        std::min(highest_band_, round.band_per_angstrom * CoarseBand(survey_));
    return round;
  }

  // The last round has the whole subset and the whole band.
  Round RoundAfter(const Round& round) const {
    if (round.number + 1 < kOpeningRounds.size()) return Opening(round.number + 1);
    const double band = kBandGrowth * round.band_per_angstrom;
    if (band >= highest_band_) return {round.number + 1, 1, highest_band_};
    return {round.number + 1, round.share_of_subset, band};
  }

  int ParticlesIn(const Round& round) const {
    if (settings_.defocus) return observations_.size();
    const int wanted = round.share_of_subset * CalibrationSubsetSize(settings_);
    return std::min<int>(std::max(wanted, kFewestParticles), observations_.size());
  }

  // The mean of CTF² over noise power, by shell.
  std::vector<double> Gain() const {
    std::vector<double> gain(spectra_.power.size());
    for (const Observation& observation : observations_) {
      const CtfFunction transfer(QueryFor(settings_, learned_, observation.particle).ctf);
      for (size_t shell = 0; shell < gain.size(); ++shell) {
        gain[shell] += std::pow(transfer(shell / box_angstrom_, 0), 2) /
                       (observations_.size() * learned_.noise_spectrum[shell]);
      }
    }
    return gain;
  }

  // The signal over noise of a typical particle at unit contrast.
  double TemplateNorm() const {
    const int shells = std::min<int>(highest_band_ * box_angstrom_ + 1, spectra_.power.size());
    return std::sqrt(std::inner_product(spectra_.power.begin(), spectra_.power.begin() + shells,
                                        Gain().begin(), 0.0));
  }

  double WantedBand() const {
    if (settings_.band_limit_angstrom) {
      return std::min(1 / *settings_.band_limit_angstrom, supported_band_);
    }
    const double informative = (InformativeShell(spectra_, Gain()) + 0.5) / box_angstrom_;
    return std::min(std::max(informative, CoarseBand(survey_)), supported_band_);
  }

  // The first round has searched all the prior on defocus; the others look near what it found.
  void NarrowDefocus(std::span<const Finding> findings) {
    for (const Finding& finding : findings) {
      Ctf& ctf = observations_[finding.observation].particle.ctf;
      ctf = WithDefocusChange(ctf, finding.defocus_change_angstrom);
    }
    double& sigma = settings_.defocus->sigma_angstrom;
    sigma = std::min(sigma, kFoundDefocusSigmaAngstrom);
  }

  void FlipContrast() {
    learned_.contrast_sign = -learned_.contrast_sign;
    for (Observation& observation : observations_) {
      for (std::complex<float>& value : observation.spectrum.values) value = -value;
    }
  }

  static double LogEvidence(std::span<const Finding> findings) {
    double total = 0;
    for (const Finding& finding : findings) total += finding.log_evidence;
    return total;
  }

  absl::StatusOr<std::vector<Finding>> Examine(const cpu::PoseSearcher& searcher,
                                               const Round& round,
                                               absl::FunctionRef<bool()> count_search) const {
    const auto lattice = FrequencyLattice::Square(box_angstrom_, 1 / learned_.band_limit_angstrom);
    std::vector<Finding> findings(ParticlesIn(round));
    THAW_RETURN_IF_ERROR(ParallelFor(findings.size(), [&](int index) {
      // Spread over the subset, in case it comes in the table's order.
      findings[index] = ExamineOne(searcher, lattice, round.number,
                                   observations_[index * observations_.size() / findings.size()]);
      return count_search() ? absl::OkStatus() : absl::CancelledError("cancelled");
    }));
    return findings;
  }

  ParticleIntegral ExploreDefocus(const cpu::PoseSearcher& searcher, const Observation& observation,
                                  search::Query query) const {
    query.effort = kExploringEffort;
    const auto integrate = [&](std::span<const search::Query> queries) {
      std::vector<search::Integral> integrals(queries.size());
      std::ranges::transform(queries, integrals.begin(), [&](const search::Query& one) {
        return searcher.IntegrateOne(observation.spectrum, one);
      });
      return integrals;
    };
    return IntegrateParticles(settings_.defocus, {&query, 1}, integrate)->front();
  }

  Finding ExamineOne(const cpu::PoseSearcher& searcher, const FrequencyLattice& lattice,
                     uint64_t round, const Observation& observation) const {
    const Particle& particle = observation.particle;
    search::Query query = QueryFor(settings_, learned_, particle);
    const ParticleIntegral explored =
        settings_.defocus ? ExploreDefocus(searcher, observation, query) : ParticleIntegral{};
    query.ctf = WithDefocusChange(query.ctf, explored.defocus_change_angstrom);
    query.draws = kDrawsPerParticle;
    query.seed ^= round << 56;
    const search::Integral integral = searcher.IntegrateOne(observation.spectrum, query);
    const std::vector<float>& logs = (settings_.defocus ? explored.poses : integral).log_likelihood;
    Finding finding{std::accumulate(logs.begin(), logs.end(), -HUGE_VAL, LogAddExp<double>),
                    integral.draws};

    const auto for_each_frequency = [&](const Hypothesis& hypothesis, const auto& visit) {
      const std::vector<std::complex<float>> projection =
          Project(blocks_.front(), hypothesis.model, lattice, hypothesis.pose, query.ctf);
      const float contrast = MeanContrast(hypothesis, learned_.contrast);
      for (size_t i = 1;
           i < projection.size() && lattice.Magnitude(i) <= hypothesis.band_per_angstrom; ++i) {
        const auto [x, y] = lattice.points[i];
        visit(x, y, ValueAt(observation.spectrum, x, y), contrast * projection[i]);
      }
    };

    // The residual of a drawn pose is unbiased noise, where that of the best pose is overfitted.
    HalfSpectrum residual = observation.spectrum;
    for_each_frequency(finding.draws.front(), [&](int x, int y, auto image, auto signal) {
      SetValue(residual, x, y, image - signal);
    });
    // Detail is judged at the best pose: draws avoid the cells that it has refuted.
    std::vector<ShellEvidence>& shells = finding.detail.shells;
    shells.resize(ShellOf(lattice.points.back().x, lattice.points.back().y) + 1);
    for_each_frequency(integral.peak.best, [&](int x, int y, auto image, auto signal) {
      const double noise = learned_.noise_spectrum[ShellOf(x, y)];
      shells[ShellOf(x, y)] +=
          {(image * std::conj(signal)).real() / noise, std::norm(signal) / noise};
    });
    finding.detail.model_blur_angstrom2 = spectra_.blur_angstrom2[integral.peak.best.model];
    finding.observation = &observation - observations_.data();
    finding.defocus_change_angstrom = explored.defocus_change_angstrom;
    finding.residual_power = ShellPower(residual);
    return finding;
  }

  void Learn(const search::Constants& space, std::span<const Finding> findings) {
    std::vector<ParticleDraws> draws;
    std::vector<std::vector<double>> residuals;
    std::vector<DetailEvidence> details;
    for (const Finding& finding : findings) {
      draws.push_back(finding.draws);
      residuals.push_back(finding.residual_power);
      details.push_back(finding.detail);
    }
    learned_.noise_spectrum = FitNoise(residuals);
    learned_.contrast = FitContrast(draws, learned_.contrast);
    const ShiftPrior shifts =
        FitShifts(draws, space.shift_prior, space.first_level.shift_spacing_angstrom / 2.3);
    learned_.shift_scale_angstrom = shifts.scale_angstrom;
    learned_.shift_degrees_of_freedom = shifts.degrees_of_freedom;

    const DetailFit fit = FitDetail(details, learned_.b_factor_angstrom2, box_angstrom_,
                                    /*may_drop_shells=*/!settings_.band_limit_angstrom);
    if (fit.last_shell + 1 < details.front().shells.size()) {
      supported_band_ = std::min(supported_band_, std::max((fit.last_shell + 0.5) / box_angstrom_,
                                                           CoarseBand(survey_) / 3));
    }
    for (ContrastComponent& component : learned_.contrast) {
      component.mean *= fit.contrast_factor;
      component.sigma *= fit.contrast_factor;
    }
    const bool changed = std::exchange(learned_.b_factor_angstrom2, fit.b_factor_angstrom2) !=
                         fit.b_factor_angstrom2;
    highest_band_ = changed ? WantedBand() : std::min(highest_band_, supported_band_);
  }

  Settings settings_;
  double box_angstrom_;
  Survey survey_;
  ModelSpectra spectra_;
  std::vector<Observation> observations_;
  std::vector<ModelBlock> blocks_;
  double supported_band_ = 0;  // By the pixels, the voxels and the images.
  double highest_band_ = 0;    // That is also worth its cost.
  Calibration learned_;
};

}  // namespace

int CalibrationSubsetSize(const Settings& settings) { return settings.defocus ? 32 : 384; }

absl::StatusOr<Calibration> Calibrate(const Settings& settings, const Models& models,
                                      std::span<const Particle> subset,
                                      const ProgressCallback& progress) {
  THAW_RETURN_IF_ERROR(PointGroup(settings.symmetry).status());
  THAW_ASSIGN_OR_RETURN(Survey survey, SurveyModels(settings, models));
  const int count = models.names.size();
  std::vector<int> listed(std::min(count, kMostModels));
  for (size_t i = 1; i < listed.size(); ++i) {
    listed[i] = std::lround(i * (count - 1.0) / (listed.size() - 1));
  }
  THAW_ASSIGN_OR_RETURN(ModelSpectra spectra,
                        MeasureModelSpectra(settings, models, survey, listed));

  const ImageFft fft(settings.box_pixels);
  std::vector<std::optional<HalfSpectrum>> spectra_of_images(subset.size());
  THAW_RETURN_IF_ERROR(ParallelFor(subset.size(), [&](int index) {
    spectra_of_images[index] =
        cpu::PrepareSpectrum(fft, subset[index].image, 1,
                             QueryFor(settings, {}, subset[index]).prior, settings.pixel_angstrom);
    return absl::OkStatus();
  }));
  std::vector<Observation> observations;
  for (size_t index = 0; index < subset.size(); ++index) {
    if (!spectra_of_images[index]) continue;
    const Particle& particle = subset[index];
    observations.push_back({{particle.row, {}, particle.ctf, particle.pose, particle.axis_modes},
                            *std::move(spectra_of_images[index])});
  }
  if (observations.empty()) {
    return absl::InvalidArgumentError("every particle image examined is blank");
  }
  return Calibrator(settings, std::move(survey), std::move(spectra), std::move(observations))
      .Run(models, listed, progress);
}

}  // namespace thaw::likelihood
