// Stochastic expectation–maximisation. Each round searches some particles under the present
// assumptions, draws poses from their posteriors, and fits the assumptions to the draws. The first
// assumptions are broad, and the band grows round by round, so a wrong start cannot hide the poses.
// The last round is repeated until nothing changes that matters.

#include "worker/stages/likelihood/calibration.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>
#include <random>
#include <utility>

#include "proto/status_macros.h"
#include "worker/compute/parallel.h"
#include "worker/compute/spectrum.h"
#include "worker/imaging/symmetry.h"
#include "worker/physics/log_sum.h"
#include "worker/stages/likelihood/examination.h"
#include "worker/stages/likelihood/junk.h"
#include "worker/stages/likelihood/likeness.h"
#include "worker/stages/likelihood/noise_fit.h"
#include "worker/stages/likelihood/pose_fit.h"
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
constexpr int kMostRepeats = 6;
// Changes under these do not call for a repeat: of the amplitude at the band's edge, in nats; of
// the models' size; and of the background's power, as a share of the signal's or else of its own.
constexpr double kSettledDecay = 0.25;
constexpr double kSettledScale = 0.003;
constexpr double kSettledBackground = 0.002;
constexpr double kSettledShareOfBackground = 0.1;
// After a longer move of the models, the background is learned afresh.
constexpr float kSlightMoveAngstrom = 4;
constexpr int kFewestParticles = 24;
constexpr int64_t kLargestSubset = 2048;
// Faults of the models matter more as the job grows, so one particle in so many is searched for
// them; and more if their squared signals, in units of the noise, add up to less than this.
constexpr int kParticlesPerExamined = 20;
constexpr double kTellingSignal2 = 2e4;
constexpr int64_t kSubsetPixels = 6e7;
// With fewer, the models are not reshaped, and views stay even.
constexpr size_t kFewestForShape = 40;
// Evenly spaced models stand for a longer list.
constexpr int kMostModels = kLanes;
// Fitting priors needs less precision than comparing models does.
constexpr double kEffort = 0.3;
constexpr double kFoundDefocusSigmaAngstrom = 700;
// So few particles use only the coarsest slices more than once.
constexpr double kCacheBytes = 6e7;

// How far a round has changed the models' shape.
enum class Reshaping { kNone, kSlight, kLarge };

class Calibrator {
 public:
  Calibrator(const Settings& settings, const Models& models, std::vector<Observation> observations,
             const ProgressCallback& progress)
      : asked_(settings),
        settings_(settings),
        models_(models),
        progress_(progress),
        box_angstrom_(settings.box_pixels * settings.pixel_angstrom),
        listed_(std::min<int>(models.names.size(), kMostModels)),
        observations_(std::move(observations)) {
    settings_.effort = kEffort;
    settings_.as_bioem = false;
    // Only a global search can find how the models lie in the table's frame.
    if (settings.fit_models) settings_.local_sigma_degrees.reset();
    for (size_t i = 1; i < listed_.size(); ++i) {
      listed_[i] = std::lround(i * (models.names.size() - 1.0) / (listed_.size() - 1));
    }
  }

  absl::StatusOr<Calibration> Run() {
    THAW_RETURN_IF_ERROR(Begin());
    Round round = Opening(0);
    std::vector<Finding> findings;
    for (int repeats = 0;; round = RoundAfter(round)) {
      THAW_ASSIGN_OR_RETURN(const bool changed, Play(round, findings));
      if (round.share_of_subset < 1 || (changed && ++repeats <= kMostRepeats)) continue;
      if (closer_look_ > 0) break;
      closer_look_ = ParticlesForCloserLook(findings);
      if (closer_look_ == 0) break;
      repeats = kMostRepeats - 2;
    }
    round.band_per_angstrom = std::min(highest_band_, round.band_per_angstrom);
    if (settings_.fit_models && observations_.front().particle.pose) LearnFrames(findings);
    if (asked_.local_sigma_degrees && settings_.fit_models) {
      settings_.local_sigma_degrees = asked_.local_sigma_degrees;
      settings_.fit_models = false;
      closer_look_ = 0;
      ++round.number;
      THAW_RETURN_IF_ERROR(Play(round, findings).status());
    }
    learned_.band_limit_angstrom = 1 / std::min(highest_band_, round.band_per_angstrom);
    for (const double share : {0.05, 0.5, 0.95}) {
      learned_.signal_to_noise.push_back(ContrastQuantile(learned_.contrast, share) *
                                         TemplateNorm());
    }
    return learned_;
  }

 private:
  absl::Status Begin() {
    THAW_ASSIGN_OR_RETURN(group_, PointGroup(settings_.symmetry));
    THAW_ASSIGN_OR_RETURN(survey_, SurveyModels(asked_, models_));
    survey_.spare_bytes = 0;
    THAW_ASSIGN_OR_RETURN(Likeness likeness, CompareModels(settings_, models_, survey_));
    learned_.model_spacing = std::move(likeness.spacing);
    learned_.fit.common_power = std::move(likeness.common_power);
    learned_.fit.power_period_angstrom = likeness.power_period_angstrom;
    survey_.fit = learned_.fit;
    THAW_ASSIGN_OR_RETURN(spectra_, MeasureModelSpectra(settings_, models_, survey_, listed_));

    std::vector<std::vector<double>> powers;
    powers.reserve(observations_.size());
    for (const Observation& observation : observations_)
      powers.push_back(ShellPower(observation.spectrum));
    learned_.noise_spectrum = MeanPower(powers);
    supported_band_ = survey_.highest_band_per_angstrom;
    highest_band_ = WantedBand();
    for (const double signal : {3, 9, 27}) {
      const double contrast = signal / TemplateNorm();
      learned_.contrast.push_back({1.0 / 3, contrast, 0.4 * contrast});
    }
    learned_.shift_scale_angstrom =
        survey_.radius_angstrom / (settings_.local_sigma_degrees ? 24 : 8);
    learned_.shift_degrees_of_freedom = 20;
    return absl::OkStatus();
  }

  // Leaves the findings of the particles that are not junk. Returns whether a repeat is called for.
  absl::StatusOr<bool> Play(const Round& round, std::vector<Finding>& findings) {
    learned_.band_limit_angstrom = 1 / round.band_per_angstrom;
    if (round.band_per_angstrom > built_band_) {
      built_band_ =
          std::max(round.band_per_angstrom,
                   std::min(highest_band_, kBandGrowth * kOpeningRounds.back().band_per_angstrom *
                                               CoarseBand(survey_)));
      blocks_.clear();
      THAW_ASSIGN_OR_RETURN(blocks_,
                            BuildBlocks(settings_, models_, survey_, listed_, built_band_));
    }
    THAW_ASSIGN_OR_RETURN(const search::Plan plan,
                          PlanSearch(settings_, learned_, survey_, blocks_, kCacheBytes));
    const Examiner examiner(settings_, learned_, survey_, blocks_.front(), plan);
    THAW_ASSIGN_OR_RETURN(findings, Examine(examiner, round));
    if (round.number == 0) {
      FlipContrast();
      THAW_ASSIGN_OR_RETURN(std::vector<Finding> flipped, Examine(examiner, round));
      if (LogEvidence(flipped) > LogEvidence(findings)) {
        findings = std::move(flipped);
      } else {
        FlipContrast();
      }
    }
    if (settings_.defocus) NarrowDefocus(findings);
    DropJunk(round, findings);
    const std::vector<ParticleDraws> draws = Each(findings, &Finding::draws);
    const std::optional<Centring> origin =
        settings_.fit_models ? FitOrigin(draws, group_) : std::nullopt;
    bool changed = LearnPriors(plan.tables, findings, draws, /*with_shifts=*/!origin);
    Reshaping reshaping = Reshaping::kNone;
    if (origin) {
      MoveModels(*origin);
      reshaping = Reshaping::kLarge;
    } else if (settings_.fit_models && findings.size() >= kFewestForShape) {
      THAW_ASSIGN_OR_RETURN(reshaping, LearnShape(examiner, findings));
    }
    // A wrong size or place would pass for a lack of detail.
    changed |= reshaping == Reshaping::kLarge || LearnDetail(findings);
    if (reshaping == Reshaping::kLarge) supported_band_ = HUGE_VAL;
    if (reshaping != Reshaping::kNone || learned_.fit.solvent != survey_.fit.solvent)
      THAW_RETURN_IF_ERROR(Resurvey());
    return changed;
  }

  void MoveModels(const Centring& centring) {
    const auto& [move, deviation] = centring;
    learned_.fit.origin_angstrom = learned_.fit.origin_angstrom + move;
    learned_.shift_scale_angstrom =
        std::clamp(deviation, 0.3 * learned_.shift_scale_angstrom, learned_.shift_scale_angstrom);
    if (Dot(move, move) > kSlightMoveAngstrom * kSlightMoveAngstrom)
      learned_.fit.background.clear();
  }

  // 0 if the usual subset has shown enough.
  int ParticlesForCloserLook(std::span<const Finding> findings) const {
    if (!settings_.fit_models || settings_.defocus) return 0;
    const int usual = CalibrationSubsetSize(settings_);
    double signal2 = 0;
    for (const Finding& finding : findings) signal2 += finding.leftover.signal2;
    const bool reshaped = learned_.fit.scale != 1 || !learned_.fit.background.empty();
    const double wanted = std::max(usual * kTellingSignal2 / signal2,
                                   1.0 * settings_.particle_count / kParticlesPerExamined);
    const int count = std::min<double>(reshaped ? HUGE_VAL : wanted, observations_.size());
    return count >= (reshaped ? usual + 1 : 2 * usual) ? count : 0;
  }

  absl::Status Resurvey() {
    blocks_.clear();
    built_band_ = 0;
    survey_ = {};
    THAW_ASSIGN_OR_RETURN(survey_, SurveyModels(asked_, models_, learned_.fit));
    survey_.spare_bytes = 0;
    THAW_ASSIGN_OR_RETURN(spectra_, MeasureModelSpectra(settings_, models_, survey_, listed_));
    supported_band_ = std::min(supported_band_, survey_.highest_band_per_angstrom);
    highest_band_ = WantedBand();
    return absl::OkStatus();
  }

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
    if (closer_look_ > 0) return closer_look_;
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
    const double sharpened =
        std::sqrt(4 * kMostSharpeningNats / std::max(-learned_.b_factor_angstrom2, 1e-9));
    return std::min({std::max(informative, CoarseBand(survey_)), supported_band_, sharpened});
  }

  // The first round has searched all the prior on defocus; the others look near what it found.
  void NarrowDefocus(std::span<const Finding> findings) {
    for (const Finding& finding : findings) {
      Ctf& ctf = observations_[finding.observation - observations_.data()].particle.ctf;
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
    for (const Finding& finding : findings) {
      const std::vector<double>& logs = finding.log_likelihood;
      total += std::accumulate(logs.begin(), logs.end(), -HUGE_VAL, LogAddExp<double>);
    }
    return total;
  }

  absl::StatusOr<std::vector<Finding>> Examine(const Examiner& examiner, const Round& round) {
    std::vector<Finding> findings(ParticlesIn(round));
    // With few particles, chance in one draw each would show in the noise.
    const int noise_draws =
        std::clamp<int>(CalibrationSubsetSize({}) / observations_.size(), 1, search::kMostDraws);
    THAW_RETURN_IF_ERROR(ParallelFor(findings.size(), [&](int index) {
      // Spread over the subset, in case it comes in the table's order.
      findings[index] = examiner.Examine(
          observations_[index * observations_.size() / findings.size()], round.number, noise_draws);
      // How many rounds it will take is not known, so the bar only nears its end.
      return progress_(1 - std::exp(-1.0 * ++searches_ / CalibrationSubsetSize(settings_)))
                 ? absl::OkStatus()
                 : absl::CancelledError("cancelled");
    }));
    return findings;
  }

  // Each particle goes with the probability that it is junk.
  void DropJunk(const Round& round, std::vector<Finding>& findings) const {
    if (findings.size() < kFewestParticles) return;
    std::vector<Evidence> evidence;
    evidence.reserve(findings.size());
    for (const Finding& finding : findings)
      evidence.push_back({finding.log_likelihood, finding.in_footprint.misfit});
    const JunkMixture mixture(evidence);
    std::mt19937_64 random(settings_.seed + round.number);
    std::vector<size_t> kept;
    for (size_t i = 0; i < findings.size(); ++i) {
      if ((random() >> 11) * 0x1p-53 >= mixture.Judge(evidence[i]).probability) kept.push_back(i);
    }
    if (kept.size() < kFewestParticles / 2) return;
    for (size_t i = 0; i < kept.size(); ++i) std::swap(findings[i], findings[kept[i]]);
    findings.resize(kept.size());
  }

  // This and LearnDetail return whether they changed anything that matters.
  bool LearnPriors(const search::Constants& space, std::span<const Finding> findings,
                   std::span<const ParticleDraws> draws, bool with_shifts) {
    learned_.noise_spectrum = FitNoise(findings, learned_.noise_spectrum);
    learned_.contrast = FitContrast(draws, learned_.contrast);
    bool changed = false;
    if (with_shifts) {
      const ShiftPrior shifts =
          FitShifts(draws, space.shift_prior, space.first_level.shift_spacing_angstrom / 2.3);
      changed = shifts.scale_angstrom < 0.6 * learned_.shift_scale_angstrom;
      learned_.shift_scale_angstrom = shifts.scale_angstrom;
      learned_.shift_degrees_of_freedom = shifts.degrees_of_freedom;
    }
    if (settings_.local_sigma_degrees || findings.size() < kFewestForShape ||
        !observations_.front().particle.axis_modes.empty()) {
      return changed;
    }
    std::optional<std::vector<float>> views = FitViews(draws, learned_.view_prior, group_);
    changed |= views && learned_.view_prior.empty();
    if (views) learned_.view_prior = *views;
    return changed;
  }

  absl::StatusOr<Reshaping> LearnShape(const Examiner& examiner,
                                       std::span<const Finding> findings) {
    std::vector<const Leftover*> leftovers(findings.size());
    std::ranges::transform(findings, leftovers.begin(),
                           [](const Finding& finding) { return &finding.leftover; });
    THAW_ASSIGN_OR_RETURN(BackgroundFit background,
                          FitBackground(settings_, models_, survey_, listed_,
                                        examiner.background_frequencies(), leftovers));
    const double step = ScaleStep(findings, learned_.fit.scale != 1);
    if (step == 0 && background.change < kSettledBackground) return Reshaping::kNone;
    learned_.fit.background = std::move(background.density);
    learned_.background_share = background.share;
    learned_.fit.scale *= 1 + step;
    learned_.fit.origin_angstrom = learned_.fit.origin_angstrom * (1 + step);
    const bool is_slight =
        std::abs(step) < kSettledScale &&
        background.change <
            std::max(kSettledBackground, kSettledShareOfBackground * background.share);
    return is_slight ? Reshaping::kSlight : Reshaping::kLarge;
  }

  bool LearnDetail(std::span<const Finding> findings) {
    std::vector<DetailEvidence> best = Each(findings, &Finding::best_detail);
    for (DetailEvidence& detail : best)
      detail.model_blur_angstrom2 = spectra_.blur_angstrom2[detail.model];
    const Envelope present{learned_.b_factor_angstrom2, learned_.fit.solvent};
    const DetailFit fit = FitDetail(best, present.b_factor_angstrom2, box_angstrom_,
                                    /*may_drop_shells=*/!settings_.band_limit_angstrom);
    Envelope next{fit.b_factor_angstrom2, present.solvent, fit.contrast_factor};
    std::vector<DetailEvidence> drawn = Each(findings, &Finding::detail);
    if (fit.last_shell + 1 < best.front().shells.size()) {
      supported_band_ = std::min(supported_band_, std::max((fit.last_shell + 0.5) / box_angstrom_,
                                                           CoarseBand(survey_) / 3));
      for (DetailEvidence& detail : drawn) detail.shells.resize(fit.last_shell + 1);
    }
    // Best poses fit the noise, so they are trusted only where they ask for more blur.
    if (settings_.fit_models && findings.size() >= kFewestForShape &&
        next.b_factor_angstrom2 <= present.b_factor_angstrom2) {
      next = FitEnvelope(drawn, present, box_angstrom_).value_or(present);
    }
    for (ContrastComponent& component : learned_.contrast) {
      component.mean *= next.contrast_factor;
      component.sigma *= next.contrast_factor;
    }
    learned_.b_factor_angstrom2 = next.b_factor_angstrom2;
    learned_.fit.solvent = next.solvent;
    const double change = std::abs(next.b_factor_angstrom2 - present.b_factor_angstrom2);
    highest_band_ = change > 0 ? WantedBand() : std::min(highest_band_, supported_band_);
    return change / 4 * highest_band_ * highest_band_ >= kSettledDecay ||
           next.solvent != present.solvent;
  }

  void LearnFrames(std::span<const Finding> findings) {
    std::vector<Pose> poses(findings.size());
    std::ranges::transform(findings, poses.begin(), [](const Finding& finding) {
      return finding.observation->particle.pose.value_or(Pose());
    });
    learned_.frames =
        FitFrames(Each(findings, &Finding::draws), poses, learned_.view_prior, group_);
  }

  const Settings& asked_;
  Settings settings_;
  const Models& models_;
  const ProgressCallback& progress_;
  double box_angstrom_;
  std::vector<int> listed_;
  std::vector<Observation> observations_;
  std::vector<Rotation> group_;
  Survey survey_;
  ModelSpectra spectra_;
  std::vector<ModelBlock> blocks_;
  double built_band_ = 0;      // Of the blocks.
  double supported_band_ = 0;  // By the pixels, the voxels and the images.
  double highest_band_ = 0;    // That is also worth its cost.
  int closer_look_ = 0;        // How many particles the last rounds take, if more than usual.
  std::atomic<int> searches_ = 0;
  Calibration learned_;
};

}  // namespace

int CalibrationSubsetSize(const Settings& settings) { return settings.defocus ? 32 : 384; }

int LargestCalibrationSubset(const Settings& settings) {
  const int needed = CalibrationSubsetSize(settings);
  if (settings.defocus || !settings.fit_models) return needed;
  const int64_t affordable = kSubsetPixels / (settings.box_pixels * settings.box_pixels);
  return std::max<int64_t>(needed,
                           std::min({settings.particle_count / 3, affordable, kLargestSubset}));
}

absl::StatusOr<Calibration> Calibrate(const Settings& settings, const Models& models,
                                      std::span<const Particle> subset,
                                      const ProgressCallback& progress) {
  THAW_RETURN_IF_ERROR(PointGroup(settings.pseudo_symmetry).status());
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
  return Calibrator(settings, models, std::move(observations), progress).Run();
}

}  // namespace thaw::likelihood
