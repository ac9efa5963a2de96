#include "worker/stages/refine/schedule.h"

#include <algorithm>

namespace thaw::refine {
namespace {

constexpr int64_t kFirstParticles = 1000;
constexpr int kOpeningIterations = 14;
constexpr double kFirstOpeningShell = 3.5;
// Relative gains in the area under the FSC that are worth another iteration.
constexpr double kGainOfSubset = 0.04, kGainOfWhole = 0.005;
// The search keeps this share of what the reference says about a particle's pose…
constexpr double kKeptInformation = 0.97;
// … as far as the memory for its templates allows.
constexpr double kWidestSearchShell = 100;

int SizeFor(const Plan& plan, double resolution_shell) {
  return std::min(plan.layout.box_pixels, FastFftSize(2 * (1.3 * resolution_shell + 6)));
}

void PrepareOpening(const Plan& plan, State& state) {
  const double shell = OpeningShell(plan, state);
  if (shell == 0) return;
  state.map_size = std::min(plan.layout.box_pixels, std::max(24, FastFftSize(2 * shell + 8)));
  // A map that is wrong explains each pick where it lies, and so hides how far off picks are.
  state.shift_scale_angstrom =
      std::max(state.shift_scale_angstrom, plan.layout.box_angstrom() / 18);
}

}  // namespace

State FirstState(const Plan& plan) {
  State state{.particles = std::min(plan.layout.particles, kFirstParticles),
              .map_size = SizeFor(plan, 1.5 * plan.shared_shell),
              .shift_scale_angstrom = plan.layout.box_angstrom() / 30};
  PrepareOpening(plan, state);
  return state;
}

double OpeningShell(const Plan& plan, const State& state) {
  const int length = std::min(kOpeningIterations, plan.most_iterations / 2);
  if (!plan.reference_name.empty() || std::ssize(state.history) > length) return 0;
  return std::lerp(std::min(kFirstOpeningShell, plan.shared_shell), plan.shared_shell,
                   state.history.size() / std::max<double>(length, 1));
}

bool Advance(const Plan& plan, const MaskedHalves& masked, State& state) {
  Iteration now{state.particles, ResolutionShell(masked.fsc)};
  const bool was_opening = OpeningShell(plan, state) > 0;
  for (int shell = 1; shell <= now.resolution_shell && !was_opening; ++shell) {
    now.fsc_area += masked.fsc[shell];
  }
  // A map that started from nothing may change for a while before its FSC shows it.
  const size_t patience = plan.reference_name.empty() ? 2 : 1;
  const Iteration before =
      state.history.size() < patience ? Iteration() : state.history.rbegin()[patience - 1];
  state.history.push_back(now);
  const int left = plan.most_iterations - std::ssize(state.history);
  const bool is_whole = state.particles == plan.layout.particles;
  const double gain = is_whole ? kGainOfWhole : kGainOfSubset;
  const bool stalled =
      before.particles == now.particles && now.fsc_area < before.fsc_area * (1 + gain);
  if (is_whole && (stalled || left <= 0)) return false;

  if (stalled) state.particles *= 2;
  if (left <= 3 || 1.5 * state.particles > plan.layout.particles) {
    state.particles = plan.layout.particles;
  }
  state.map_size = std::max(state.map_size, SizeFor(plan, now.resolution_shell));
  PrepareOpening(plan, state);
  return true;
}

void AdoptReference(const Plan& plan, const Volume& reference, State& state) {
  state.signal = ProjectedPower(plan, reference);
  const int last_shell = (std::min(plan.layout.box_pixels, reference.size) - 1) / 2;
  state.search_shell =
      std::min({std::max(plan.power.InformativeBand(state.signal, kKeptInformation), 4.0),
                kWidestSearchShell, 1.0 * last_shell});
}

}  // namespace thaw::refine
