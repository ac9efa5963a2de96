// The sampler of Giraldo-Barreto et al., Sci. Rep. 11, 13657 (2021), as published: chains start
// uniformly within ±2 kT; a step moves one node uniformly within ±0.5 kT and restores Σ G = 0; the
// prior is (Σ (G_{m+1} − G_m)²)⁻²; and no step is discarded as warm-up. That prior is improper, so
// on weak data the profile wanders off, the further the longer the chains run.

#include <atomic>
#include <cmath>
#include <numeric>

#include "absl/strings/str_format.h"
#include "worker/stages/sampling/profile_likelihood.h"
#include "worker/stages/sampling/random.h"
#include "worker/stages/sampling/sampler.h"

namespace thaw::sampling {
namespace {

constexpr double kStartRangeKt = 2;
constexpr double kStepRangeKt = 0.5;
// Neighbouring steps are nearly alike, so evenly spaced ones are kept: at least this many a chain.
constexpr int kKeptDraws = 2000;

double LogPosterior(const ProfileLikelihood& likelihood, std::span<const double> profile) {
  double roughness = 0;
  for (size_t m = 1; m < profile.size(); ++m) roughness += std::pow(profile[m] - profile[m - 1], 2);
  return likelihood(profile) - 2 * std::log(roughness);
}

void Centre(std::vector<double>& profile) {
  const double mean = std::reduce(profile.begin(), profile.end()) / profile.size();
  for (double& g : profile) g -= mean;
}

}  // namespace

absl::StatusOr<Sample> SampleByMetropolis(std::span<const double> logs, int nodes,
                                          const MetropolisSettings& settings,
                                          const Progress& progress) {
  const ProfileLikelihood likelihood(logs, nodes);
  const int thinning = std::max(1, settings.steps / kKeptDraws);
  Sample sample{.profiles = {nodes, std::vector<std::vector<double>>(settings.chains)},
                .evaluations = int64_t{settings.steps} * settings.chains};
  std::atomic<int64_t> steps_done = 0;
  std::atomic<bool> cancelled = false;
  int64_t accepted = 0;
#pragma omp parallel for schedule(dynamic) reduction(+ : accepted)
  for (int chain = 0; chain < settings.chains; ++chain) {
    Random random(settings.seed, chain);
    std::vector<double> profile(nodes);
    for (double& g : profile) g = random.Uniform(-kStartRangeKt, kStartRangeKt);
    Centre(profile);
    double log_posterior = LogPosterior(likelihood, profile);
    std::vector<double> proposal;
    for (int step = 1; step <= settings.steps && !cancelled; ++step) {
      proposal = profile;
      const int node = random.Index(nodes);
      proposal[node] += random.Uniform(-kStepRangeKt, kStepRangeKt);
      Centre(proposal);
      const double proposed = LogPosterior(likelihood, proposal);
      if (std::log(random.Uniform()) <= proposed - log_posterior) {
        profile.swap(proposal);
        log_posterior = proposed;
        ++accepted;
      }
      if (step % thinning != 0) continue;
      for (const double g : profile) sample.profiles.chains[chain].push_back(g);
      steps_done += thinning;
      if (!progress(1.0 * steps_done / sample.evaluations)) cancelled = true;
    }
  }
  if (cancelled) return absl::CancelledError("sampling was cancelled");

  sample.acceptance = 1.0 * accepted / sample.evaluations;
  sample.profiles.ZeroLowestMean();
  sample.diagnostics = Diagnose(sample.profiles);
  if (const double rhat = Worst(sample.diagnostics).rhat; rhat > kMaxMetropolisRhat) {
    return absl::AbortedError(absl::StrFormat(
        "sampling did not converge in %d steps per chain: the largest R-hat is %.2f (at most "
        "%.1f). "
        "Raise --metropolis-steps, or use --sampler nuts: on weak data the paper's prior lets the "
        "chains drift apart however long they run",
        settings.steps, rhat, kMaxMetropolisRhat));
  }
  return sample;
}

}  // namespace thaw::sampling
