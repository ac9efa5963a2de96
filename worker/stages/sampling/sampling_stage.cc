#include "worker/stages/sampling/sampling_stage.h"

#include <cmath>

#include "proto/digest.h"
#include "proto/sampling.pb.h"
#include "worker/io/likelihood_matrix.h"
#include "worker/io/name_order.h"
#include "worker/io/npy.h"
#include "worker/io/report/handover.h"
#include "worker/stages/sampling/results.h"
#include "worker/stages/sampling/sampler.h"

namespace thaw::sampling {
namespace {

// The mass matrix is dense, so the time grows with the square of the nodes.
constexpr int kMaxNodes = 1000;
constexpr int kNutsChains = 4;
constexpr int kMetropolisChains = 8;
constexpr int64_t kMaxHandoverBytes = int64_t{256} << 20;

// The bytes of the hand-over beside this matrix, if they belong to it.
absl::StatusOr<std::string> ReadHandover(const Inputs& inputs, const std::string& matrix_name) {
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file,
                        inputs.OpenReferenced(matrix_name, kHandoverName));
  THAW_ASSIGN_OR_RETURN(std::string bytes, file->ReadStart(kMaxHandoverBytes));
  THAW_ASSIGN_OR_RETURN(const Handover handover, ParseHandover(kHandoverName, bytes));
  THAW_ASSIGN_OR_RETURN(const io::FileHandle matrix, inputs.Open(matrix_name));
  THAW_ASSIGN_OR_RETURN(const std::string matrix_bytes, matrix->ReadAll());
  if (handover.matrix_sha256 != Sha256Of(matrix_bytes)) {
    return absl::InvalidArgumentError(absl::StrCat(kHandoverName, " describes another matrix"));
  }
  return bytes;
}

absl::Status Intake(const SampleOptions& options, TaskContext& context) {
  const std::vector<std::string> typed(options.log_likelihood().begin(),
                                       options.log_likelihood().end());
  const std::vector<std::string> names = io::PathOrder(typed);
  if (names != typed) context.Warn("the files were put in the order of their numbers");
  const std::string& name = names[0];
  Blobs arguments;
  std::optional<io::MatrixValues> values;
  if (names.size() == 1 && context.inputs().HasReferenced(name, kHandoverName)) {
    absl::StatusOr<std::string> handover = ReadHandover(context.inputs(), name);
    if (handover.ok()) {
      arguments.Set(kHandoverName, Blob(*std::move(handover)));
      values = io::MatrixValues::kLogs;
    } else {
      context.Warn(absl::StrCat("The report has no section on the likelihoods: ",
                                handover.status().message()));
    }
  }
  if (options.matrix_values() == SampleOptions::LOGS) values = io::MatrixValues::kLogs;
  if (options.matrix_values() == SampleOptions::PROBABILITIES) {
    values = io::MatrixValues::kProbabilities;
  }

  if (names.size() > 1) THAW_RETURN_IF_ERROR(CheckNodeCount("--log-likelihood", names.size()));
  std::vector<io::FileHandle> files;
  for (const std::string& one : names) {
    THAW_ASSIGN_OR_RETURN(files.emplace_back(), context.inputs().Open(one));
  }
  const io::FileHandle& file = files[0];
  THAW_ASSIGN_OR_RETURN(io::LikelihoodMatrix matrix, io::ReadLikelihoodMatrix(files, values));
  THAW_RETURN_IF_ERROR(CheckNodeCount(file->name(), matrix.models));
  for (const std::string& warning : matrix.warnings) context.Warn(warning);
  if (!values && matrix.read_as == io::MatrixValues::kProbabilities) {
    context.Conclude(file->name() + " was read as probabilities: all its values lie from 0 to 1");
  }
  // The rows that were left out go along as NaN, so that the next task counts them.
  const int64_t rows = matrix.particles() + matrix.rows_left_out;
  matrix.logs.resize(rows * matrix.models, NAN);
  arguments.Set(kMatrixName, Blob(io::EncodeNpy(matrix.logs, {rows, matrix.models})));
  context.Fork({}, Task(kDrawTask, options.sampler(), std::move(arguments)));
  return absl::OkStatus();
}

absl::StatusOr<Sample> RunSampler(const SamplerOptions& options, const io::LikelihoodMatrix& matrix,
                                  const Progress& progress) {
  const bool nuts = options.sampler() == SamplerOptions::NUTS;
  const int chains = options.has_chains() ? options.chains()
                     : nuts               ? kNutsChains
                                          : kMetropolisChains;
  if (nuts) {
    return SampleByNuts(matrix.logs, matrix.models,
                        {chains, options.min_ess(), options.max_draws(), options.seed()}, progress);
  }
  return SampleByMetropolis(matrix.logs, matrix.models,
                            {chains, options.metropolis_steps(), options.seed()}, progress);
}

absl::StatusOr<io::LikelihoodMatrix> ReadMatrix(const Blobs& blobs) {
  THAW_ASSIGN_OR_RETURN(std::string bytes, blobs.Read(kMatrixName));
  return io::ReadLikelihoodMatrix(io::FileFromString(kMatrixName, std::move(bytes)),
                                  io::MatrixValues::kLogs);
}

absl::Status Draw(const SamplerOptions& options, TaskContext& context) {
  const bool from_child = !context.arguments().Has(kMatrixName) && !context.children().empty();
  const Blobs& blobs = from_child ? context.children()[0] : context.arguments();
  THAW_ASSIGN_OR_RETURN(const io::LikelihoodMatrix matrix, ReadMatrix(blobs));
  THAW_RETURN_IF_ERROR(CheckNodeCount(kMatrixName, matrix.models));
  Handover handover;
  if (blobs.Has(kHandoverName)) {
    THAW_ASSIGN_OR_RETURN(const std::string bytes, blobs.Read(kHandoverName));
    THAW_ASSIGN_OR_RETURN(handover, ParseHandover(kHandoverName, bytes));
    if (std::ssize(handover.model_names) != matrix.models) handover.model_names.clear();
  }
  const Progress progress = [&](double share) { return context.Progress(share, 1); };
  THAW_ASSIGN_OR_RETURN(const Sample sample, RunSampler(options, matrix, progress));
  WriteResults(sample, matrix.particles(), matrix.rows_left_out, handover, context);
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
