// The sampler's speed on simulated matrices, in CPU time of all threads.

#include <benchmark/benchmark.h>

#include "tests/worker/stages/sampling/simulated_matrix.h"
#include "worker/compute/cpu/mixture.h"
#include "worker/stages/sampling/sampler.h"

namespace thaw::sampling {
namespace {

std::vector<double> Matrix(const benchmark::State& state) {
  return SimulatedLogs(PopulationsOf(state.range(1), TwoWells), state.range(0), 1);
}

void Gradient(benchmark::State& state) {
  const Mixture mixture(Matrix(state), state.range(1));
  const std::vector<float> weights(mixture.components(), 0.5F);
  std::vector<double> counts(mixture.components());
  while (state.KeepRunning()) benchmark::DoNotOptimize(mixture.Evaluate(weights, counts));
  state.SetItemsProcessed(state.iterations() * state.range(0) * state.range(1));
}

// From the matrix to convergence, with warm-up and diagnostics, under a new seed each time.
void Nuts(benchmark::State& state) {
  const std::vector<double> logs = Matrix(state);
  NutsSettings settings{.chains = 4, .min_ess = 1000, .max_draws = 50000, .seed = 0};
  double ess = 0;
  double gradients = 0;
  double moves_kept = 0;
  while (state.KeepRunning()) {
    ++settings.seed;
    const Sample sample = SampleByNuts(logs, PathPrior(state.range(1)), settings, [](double) {
                            return true;
                          }).value();
    ess += Worst(sample.diagnostics).bulk_ess;
    gradients += sample.evaluations;
    moves_kept += sample.moves_kept;
  }
  state.counters["min_bulk_ess"] = {ess, benchmark::Counter::kIsRate};
  state.counters["gradients"] = {gradients, benchmark::Counter::kAvgIterations};
  state.counters["moves_kept"] = {moves_kept, benchmark::Counter::kAvgIterations};
}

void Sizes(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgNames({"particles", "nodes"})->MeasureProcessCPUTime();
  benchmark->Args({3000, 20})->Args({13333, 20})->Args({100000, 20})->Args({3000, 200});
}

BENCHMARK(Gradient)->Apply(Sizes)->Unit(benchmark::kMicrosecond);
BENCHMARK(Nuts)->Apply(Sizes)->Unit(benchmark::kMillisecond)->Iterations(3);

}  // namespace
}  // namespace thaw::sampling
