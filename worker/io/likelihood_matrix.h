#pragma once

// Reads p(particle | model), with a row per particle, from .npy, from text, or from BioEM's output.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/file.h"

namespace thaw::io {

enum class MatrixValues { kLogs, kProbabilities };

struct LikelihoodMatrix {
  int64_t models = 0;
  // Natural logarithms, by rows, without the rows that held a NaN. Each row has a finite maximum.
  std::vector<double> logs;
  int64_t rows_left_out = 0;
  MatrixValues read_as = MatrixValues::kLogs;
  std::vector<std::string> warnings;

  int64_t particles() const { return logs.size() / models; }
};

// Unless told what the values are, it goes by their range, and refuses where that leaves doubt.
absl::StatusOr<LikelihoodMatrix> ReadLikelihoodMatrix(const FileHandle& file,
                                                      std::optional<MatrixValues> values);

// Also takes BioEM's Output_Probabilities files, one for each model.
absl::StatusOr<LikelihoodMatrix> ReadLikelihoodMatrix(std::span<const FileHandle> files,
                                                      std::optional<MatrixValues> values);

inline bool LooksLikeBioem(std::string_view start) { return start.find("RefMap:") != start.npos; }

}  // namespace thaw::io
