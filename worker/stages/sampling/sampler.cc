// Runs NUTS chains until they converge. Warm-up proceeds in windows, after each of which the chains
// pool their draws, in chain order, into one mass matrix and one step size. Sampling then goes on
// in batches until the diagnostics pass. If trajectories diverge or the chains mix slowly, it all
// starts again, with a longer warm-up and shorter steps.
//
// Trajectories follow a cheap approximation to the likelihood, fitted during warm-up. The exact one
// then accepts or rejects each move, so the draws are from the exact posterior: a NUTS transition
// is reversible, which makes this Liu's surrogate transition method.

#include "worker/stages/sampling/sampler.h"

#include <array>
#include <atomic>
#include <cmath>
#include <optional>

#include "absl/strings/str_format.h"
#include "proto/status_macros.h"
#include "worker/stages/sampling/nuts.h"
#include "worker/stages/sampling/posterior.h"

namespace thaw::sampling {
namespace {

// Draws of all chains together. The first window only finds the bulk of the posterior.
constexpr int kSettlingDraws = 60;
constexpr std::array kWindowDraws = {80, 160, 240};
constexpr int kStepTuningDraws = 120;
constexpr int kMinWindowPerChain = 15;
constexpr size_t kApproximationDraws = 40;

// One for each attempt.
constexpr std::array kAcceptanceTargets = {0.85, 0.9, 0.95};
// A run that needs more draws than this for each effective one gains from another attempt.
constexpr double kSlowDrawsPerEss = 12;
// Even a run that passes the diagnostics is refused if a larger share of trajectories diverged.
constexpr double kMaxDivergentShare = 1e-3;
// The prior's scales are not the result, so they need only have mixed.
constexpr double kMaxPriorRhat = 1.05;

class NutsRun {
 public:
  NutsRun(std::span<const double> logs, const Prior& prior, const NutsSettings& settings,
          const Progress& progress)
      : logs_(logs),
        posterior_(logs, prior),
        settings_(settings),
        progress_(progress),
        factor_(FactorFromPrecision(posterior_.start_precision())) {
    sample_.profiles.quantities = prior.nodes();
    sample_.prior.quantities = 3;
    sample_.step_size = 0.5 / std::pow(factor_.rows(), 0.25);
    for (int index = 0; index < settings.chains; ++index) {
      Chain& chain = chains_.emplace_back(Chain{Random(settings.seed, index)});
      Eigen::VectorXd offset(factor_.rows());
      for (double& component : offset) component = chain.random.Uniform(-2, 2);
      chain.point.position = posterior_.start() + factor_ * offset;
    }
  }

  absl::StatusOr<Sample> Run() && {
    THAW_ASSIGN_OR_RETURN(std::vector<NutsPoint> points,
                          Tune(kSettlingDraws, kAcceptanceTargets[0]));
    for (size_t attempt = 0;; ++attempt) {
      const bool last_attempt = attempt + 1 == kAcceptanceTargets.size();
      const double target = kAcceptanceTargets[attempt];
      const int lengthening = 1 << (2 * attempt);
      for (const int draws : kWindowDraws) {
        // The last attempt does without the approximation, in case that was at fault.
        approximation_ = last_attempt ? std::nullopt : std::optional(Approximate(points));
        THAW_ASSIGN_OR_RETURN(points, Tune(draws * lengthening, target));
        factor_ = AdaptFactor(factor_, points);
      }
      THAW_RETURN_IF_ERROR(Tune(kStepTuningDraws * lengthening, target).status());
      THAW_ASSIGN_OR_RETURN(const bool converged, Converge(last_attempt));
      if (converged) return std::move(sample_);
      sample_.warm_up_draws += sample_.profiles.length();
    }
  }

 private:
  struct Chain {
    Random random;
    NutsPoint point;
    Eigen::VectorXd profile;
    double correction = 0;  // The exact log-likelihood less the approximate one.
    double log_step = 0;
    int64_t gradients = 0;
    // Since sampling began.
    int divergences = 0;
    int moves_rejected = 0;
    double acceptance_sum = 0;
  };

  ProfileLikelihood Approximate(std::span<const NutsPoint> points) const {
    std::vector<double> populations;
    for (size_t i = 0; i < kApproximationDraws; ++i) {
      const NutsPoint& point = points[(i + 1) * points.size() / kApproximationDraws - 1];
      for (const double g : posterior_.Profile(point.position)) populations.push_back(std::exp(-g));
    }
    return ProfileLikelihood::Near(populations, logs_, sample_.profiles.quantities);
  }

  double Correction(const Eigen::VectorXd& profile) const {
    const std::span energies(profile.data(), profile.size());
    return approximation_ ? posterior_.likelihood()(energies) - (*approximation_)(energies) : 0;
  }

  NutsTransition Move(const LogDensity& density, Chain& chain) const {
    NutsPoint proposal = chain.point;
    const NutsTransition transition =
        NutsStep(density, factor_, std::exp(chain.log_step), chain.random, proposal);
    chain.gradients += transition.gradients;
    Eigen::VectorXd profile = posterior_.Profile(proposal.position);
    const double correction = Correction(profile);
    if (chain.random.Uniform() < std::exp(correction - chain.correction)) {
      chain.point = std::move(proposal);
      chain.profile = std::move(profile);
      chain.correction = correction;
    } else {
      ++chain.moves_rejected;
    }
    return transition;
  }

  // Advances every chain by `draws`, and calls after(chain index, draw, transition) each time.
  template <typename After>
  absl::Status Advance(int draws, const After& after) {
    const LogDensity density = [&](const Eigen::VectorXd& x, Eigen::VectorXd& gradient) {
      return posterior_.LogDensity(approximation_ ? *approximation_ : posterior_.likelihood(), x,
                                   gradient);
    };
    std::atomic<bool> cancelled = false;
#pragma omp parallel for schedule(dynamic)
    for (size_t index = 0; index < chains_.size(); ++index) {
      Chain& chain = chains_[index];
      chain.point.log_density = density(chain.point.position, chain.point.gradient);
      chain.profile = posterior_.Profile(chain.point.position);
      chain.correction = Correction(chain.profile);
      chain.log_step = std::log(sample_.step_size);
      for (int draw = 0; draw < draws && !cancelled; ++draw) {
        after(index, draw, Move(density, chain));
        // How many draws it will take is not known, so the bar only nears its end.
        if (!progress_(1 - std::exp(-0.5 * ++draws_done_ / settings_.min_ess))) cancelled = true;
      }
    }
    return cancelled ? absl::CancelledError("sampling was cancelled") : absl::OkStatus();
  }

  // Steers the step size toward the target by stochastic approximation. Returns the draws.
  absl::StatusOr<std::vector<NutsPoint>> Tune(int total_draws, double target) {
    const int draws = std::max(total_draws / settings_.chains, kMinWindowPerChain);
    std::vector<NutsPoint> points(draws * chains_.size());
    THAW_RETURN_IF_ERROR(Advance(draws, [&](int index, int draw, const NutsTransition& transition) {
      const double miss = (transition.acceptance - target) / (1 - target);
      chains_[index].log_step += std::max(-0.7, miss / (draw + 4));
      points[index * draws + draw] = chains_[index].point;
    }));
    double log_step = 0;
    for (const Chain& chain : chains_) log_step += chain.log_step / chains_.size();
    sample_.step_size = std::exp(log_step);
    sample_.warm_up_draws += draws;
    return points;
  }

  absl::Status Extend(int draws) {
    THAW_RETURN_IF_ERROR(Advance(draws, [&](int index, int, const NutsTransition& transition) {
      Chain& chain = chains_[index];
      chain.divergences += transition.diverged;
      chain.acceptance_sum += transition.acceptance;
      std::ranges::copy(chain.profile, std::back_inserter(sample_.profiles.chains[index]));
      std::ranges::copy(Posterior::PriorScales(chain.point.position),
                        std::back_inserter(sample_.prior.chains[index]));
    }));
    sample_.divergences = sample_.evaluations = sample_.acceptance = 0;
    sample_.moves_kept = 1;
    for (const Chain& chain : chains_) {
      sample_.divergences += chain.divergences;
      sample_.evaluations += chain.gradients;
      sample_.moves_kept -= 1.0 * chain.moves_rejected / sample_.profiles.total();
      sample_.acceptance += chain.acceptance_sum / sample_.profiles.total();
    }
    return absl::OkStatus();
  }

  // Samples afresh. False if another attempt is the better course.
  absl::StatusOr<bool> Converge(bool last_attempt) {
    sample_.profiles.chains.assign(chains_.size(), {});
    sample_.prior.chains.assign(chains_.size(), {});
    for (Chain& chain : chains_)
      chain.acceptance_sum = chain.divergences = chain.moves_rejected = 0;
    double wanted = std::max(100.0, 1.5 * settings_.min_ess / settings_.chains);
    for (;;) {
      const int length = std::min<double>(wanted, settings_.max_draws);
      THAW_RETURN_IF_ERROR(Extend(length - sample_.profiles.length()));
      if (sample_.divergences > kMaxDivergentShare * sample_.profiles.total()) {
        if (!last_attempt) return false;
        return absl::AbortedError(absl::StrFormat(
            "sampling did not converge: %d of %d trajectories diverged, even with short steps",
            sample_.divergences, sample_.profiles.total()));
      }
      sample_.diagnostics = Diagnose(sample_.profiles);
      const Diagnostics worst = Worst(sample_.diagnostics);
      const double ess = std::min(worst.bulk_ess, worst.tail_ess);
      const double prior_rhat = Worst(Diagnose(sample_.prior)).rhat;
      if (ess >= settings_.min_ess && worst.rhat <= kMaxRhat && prior_rhat <= kMaxPriorRhat) {
        return true;
      }
      if (!last_attempt && sample_.profiles.total() > kSlowDrawsPerEss * ess) return false;
      if (length == settings_.max_draws) {
        return absl::AbortedError(absl::StrFormat(
            "sampling did not converge in %d draws per chain: the smallest ESS is %.0f (%d needed) "
            "and the largest R-hat %.3f (at most %.2f); raise --max-draws",
            length, ess, settings_.min_ess, std::max(worst.rhat, prior_rhat), kMaxRhat));
      }
      wanted = length * std::clamp(settings_.min_ess / ess, 1.15, 2.0);
    }
  }

  const std::span<const double> logs_;
  const Posterior posterior_;
  std::optional<ProfileLikelihood> approximation_;
  const NutsSettings& settings_;
  const Progress& progress_;
  Eigen::MatrixXd factor_;
  std::vector<Chain> chains_;
  std::atomic<int64_t> draws_done_ = 0;
  Sample sample_;
};

}  // namespace

absl::StatusOr<Sample> SampleByNuts(std::span<const double> logs, const Prior& prior,
                                    const NutsSettings& settings, const Progress& progress) {
  THAW_ASSIGN_OR_RETURN(Sample sample, NutsRun(logs, prior, settings, progress).Run());
  sample.profiles.ZeroLowestMean();
  return sample;
}

}  // namespace thaw::sampling
