#include "worker/stages/sampling/sampling_stage.h"

#include "proto/sampling.pb.h"
#include "worker/stages/sampling/matrix_input.h"
#include "worker/stages/sampling/results.h"
#include "worker/stages/sampling/sampler.h"

namespace thaw::sampling {
namespace {

// The mass matrix is dense, so the time grows with the square of the nodes.
constexpr int kMaxNodes = 1000;
constexpr int kNutsChains = 4;
constexpr int kMetropolisChains = 8;

absl::Status Intake(const SampleOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(Blobs matrix, ReadMatrixFiles(options, CheckNodeCount, context));
  context.Fork({}, Task(kDrawTask, options.sampler(), std::move(matrix)));
  return absl::OkStatus();
}

absl::StatusOr<Sample> RunSampler(const SamplerOptions& options, const io::LikelihoodMatrix& matrix,
                                  const NodeSpacing& spacing, const Progress& progress) {
  if (options.sampler() == SamplerOptions::NUTS) {
    const int chains = options.has_chains() ? options.chains() : kNutsChains;
    return SampleByNuts(matrix.logs, PathPrior(spacing),
                        {chains, options.min_ess(), options.max_draws(), options.seed()}, progress);
  }
  const int chains = options.has_chains() ? options.chains() : kMetropolisChains;
  return SampleByMetropolis(matrix.logs, matrix.models,
                            {chains, options.metropolis_steps(), options.seed()}, progress);
}

absl::Status Draw(const SamplerOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const ScoredParticles scored, TakeMatrix(context));
  const auto& [matrix, handover] = scored;
  THAW_RETURN_IF_ERROR(CheckNodeCount(kMatrixName, matrix.models));
  const Progress progress = [&](double share) { return context.Progress(share, 1); };
  const NodeSpacing spacing(matrix.models,
                            options.even_nodes() ? std::vector<double>() : handover.spacing);
  THAW_ASSIGN_OR_RETURN(Sample sample, RunSampler(options, matrix, spacing, progress));
  for (std::vector<double>& chain : sample.profiles.chains) {
    for (size_t i = 0; i < chain.size(); ++i) chain[i] += spacing.log_width[i % matrix.models];
  }
  if (!spacing.is_even) {
    sample.profiles.ZeroLowestMean();
    context.Conclude("The models are unevenly spaced, so G is per length of path, not per node.");
  }
  THAW_ASSIGN_OR_RETURN(const Checks checks, CheckProfile(matrix.logs, spacing, sample, handover,
                                                          options.seed(), progress));
  WriteResults(sample, spacing, checks, matrix.particles(), matrix.rows_left_out,
               EnergyUnit::For(options), handover, context);
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckNodeCount(const std::string& source, int64_t nodes) {
  if (nodes < 2)
    return io::BadInput(source, "a profile needs at least two models, but there is one");
  if (nodes > kMaxNodes) {
    return io::BadInput(source, "a profile takes at most ", kMaxNodes, " models, but there are ",
                        nodes, " (in a matrix, each column is a model and each row a particle)");
  }
  return absl::OkStatus();
}

void RegisterSampling(Registry& registry) {
  registry.Add({.name = "sample", .stage = "Reading inputs", .intake = true}, Intake);
  registry.Add({.name = kDrawTask, .stage = "Sampling profiles"}, Draw);
}

}  // namespace thaw::sampling
