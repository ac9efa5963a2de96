#include "worker/stages/sampling/matrix_input.h"

#include <algorithm>
#include <cmath>

#include "proto/digest.h"
#include "proto/sampling.pb.h"
#include "worker/io/name_order.h"
#include "worker/io/npy.h"
#include "worker/physics/log_sum.h"

namespace thaw::sampling {
namespace {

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

// Since the populations sum to one, a part of the mixture can be added to each model instead.
void AddJunk(std::span<const float> junk_nats, io::LikelihoodMatrix& matrix) {
  if (std::ssize(junk_nats) != matrix.particles()) return;
  for (size_t row = 0; row < junk_nats.size(); ++row) {
    const std::span logs = std::span(matrix.logs).subspan(row * matrix.models, matrix.models);
    const double junk = std::ranges::max(logs) + junk_nats[row];
    for (double& value : logs) value = LogAddExp(value, junk);
  }
}

}  // namespace

absl::StatusOr<Blobs> ReadMatrixFiles(const SampleOptions& options, const NodeCheck& check,
                                      TaskContext& context) {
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
      context.Warn(
          absl::StrCat("Junk and the models' spacing are not allowed for, and the report lacks the "
                       "likelihoods: ",
                       handover.status().message()));
    }
  }
  if (options.matrix_values() == SampleOptions::LOGS) values = io::MatrixValues::kLogs;
  if (options.matrix_values() == SampleOptions::PROBABILITIES) {
    values = io::MatrixValues::kProbabilities;
  }

  if (names.size() > 1) THAW_RETURN_IF_ERROR(check("--log-likelihood", names.size()));
  std::vector<io::FileHandle> files;
  for (const std::string& one : names) {
    THAW_ASSIGN_OR_RETURN(files.emplace_back(), context.inputs().Open(one));
  }
  const io::FileHandle& file = files[0];
  THAW_ASSIGN_OR_RETURN(io::LikelihoodMatrix matrix, io::ReadLikelihoodMatrix(files, values));
  THAW_RETURN_IF_ERROR(check(file->name(), matrix.models));
  for (const std::string& warning : matrix.warnings) context.Warn(warning);
  if (!values && matrix.read_as == io::MatrixValues::kProbabilities) {
    context.Conclude(file->name() + " was read as probabilities: all its values lie from 0 to 1");
  }
  // The rows that were left out go along as NaN, so that the next task counts them.
  const int64_t rows = matrix.particles() + matrix.rows_left_out;
  matrix.logs.resize(rows * matrix.models, NAN);
  arguments.Set(kMatrixName, Blob(io::EncodeNpy(matrix.logs, {rows, matrix.models})));
  return arguments;
}

absl::StatusOr<ScoredParticles> TakeMatrix(const TaskContext& context) {
  const bool from_child = !context.arguments().Has(kMatrixName) && !context.children().empty();
  const Blobs& blobs = from_child ? context.children()[0] : context.arguments();
  ScoredParticles scored;
  THAW_ASSIGN_OR_RETURN(std::string bytes, blobs.Read(kMatrixName));
  THAW_ASSIGN_OR_RETURN(scored.matrix,
                        io::ReadLikelihoodMatrix(io::FileFromString(kMatrixName, std::move(bytes)),
                                                 io::MatrixValues::kLogs));
  if (blobs.Has(kHandoverName)) {
    THAW_ASSIGN_OR_RETURN(bytes, blobs.Read(kHandoverName));
    THAW_ASSIGN_OR_RETURN(scored.handover, ParseHandover(kHandoverName, bytes));
    std::vector<std::string>& names = scored.handover.model_names;
    if (std::ssize(names) != scored.matrix.models) names.clear();
    AddJunk(scored.handover.junk_nats, scored.matrix);
  }
  return scored;
}

}  // namespace thaw::sampling
