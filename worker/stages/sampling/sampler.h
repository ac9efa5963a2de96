#pragma once

// Draws free-energy profiles from their posterior, given log p(particle | node). Chains run on all
// cores, and the draws do not depend on how many there are.

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/stages/sampling/diagnostics.h"
#include "worker/stages/sampling/draws.h"
#include "worker/stages/sampling/prior.h"

namespace thaw::sampling {

// Called from several threads with the share of the work that is done. False cancels.
using Progress = std::function<bool(double share)>;

struct Sample {
  Draws profiles;  // G at each node, in kT. The lowest node has a mean of zero.
  std::vector<Diagnostics> diagnostics;

  // From NUTS only.
  Draws prior;  // Of its scales a, ℓ and w: see prior.h.
  int divergences = 0;
  int warm_up_draws = 0;  // Per chain.
  double step_size = 0;
  double moves_kept = 0;  // The share that the exact likelihood accepted.

  double acceptance = 0;
  int64_t evaluations = 0;  // Of the likelihood or its approximation, warm-up included.

  bool by_nuts() const { return prior.quantities > 0; }
};

inline constexpr double kMaxRhat = 1.01;

struct NutsSettings {
  int chains;
  int min_ess;    // Bulk and tail, at every node.
  int max_draws;  // Per chain.
  uint64_t seed;
};

// `logs` is particles × nodes, with two nodes or more; each row has a finite maximum and no NaN.
// Samples until every node has converged. kAborted, saying what fell short, if they do not.
absl::StatusOr<Sample> SampleByNuts(std::span<const double> logs, const Prior& prior,
                                    const NutsSettings& settings, const Progress& progress);

inline constexpr double kMaxMetropolisRhat = 1.1;  // The paper's criterion.

struct MetropolisSettings {
  int chains;
  int steps;  // Per chain.
  uint64_t seed;
};

// The scheme and the prior of Giraldo-Barreto et al. (2021). It runs for a fixed time.
// kAborted if the chains then disagree.
absl::StatusOr<Sample> SampleByMetropolis(std::span<const double> logs, int nodes,
                                          const MetropolisSettings& settings,
                                          const Progress& progress);

}  // namespace thaw::sampling
