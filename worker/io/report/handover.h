#pragma once

// What `likelihood` saves beside log_likelihood.npy, so that `sample` can later write the same
// report and summary as `free-energy`. The format is described in docs/sampling.md.

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/report/report.h"

namespace thaw {

inline constexpr const char* kMatrixName = "log_likelihood.npy";
inline constexpr const char* kHandoverName = "log_likelihood.json";

// A way to divide the particles that should not change their profile.
struct Split {
  std::string name;
  std::vector<std::string> parts;
  std::string part_of_row;  // A digit for each.
};

// Rows here are the matrix's that hold no NaN.
struct Handover {
  // In hexadecimal, of the whole .npy file. Beside any other matrix, the hand-over is ignored.
  std::string matrix_sha256;
  std::vector<std::string> model_names;  // One per column.
  std::string summary_json = "{}";       // The likelihood stage's diagnostics: a JSON object.
  std::vector<report::Section> sections;

  // Any of the rest may be empty.
  std::vector<std::string> doubts;  // Warnings that belong beside a profile.
  std::vector<double> spacing;      // From each model to the next.
  // By row: junk's likelihood, which adds to every model's, as a logarithm over the best model's.
  std::vector<float> junk_nats;
  std::vector<Split> splits;
  // Some rows, scored again with a coarser band limit; junk is included.
  std::vector<std::string> band_names;  // The usual, then the coarse.
  std::vector<int64_t> coarse_rows;
  std::vector<float> coarse_logs;
};

std::string SerializeHandover(const Handover& handover);

// `name` is for messages.
absl::StatusOr<Handover> ParseHandover(const std::string& name, std::string_view json);

}  // namespace thaw
