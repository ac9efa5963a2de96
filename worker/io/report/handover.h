#pragma once

// What `likelihood` saves beside log_likelihood.npy, so that `sample` can later write the same
// report and summary as `free-energy`. The format is described in docs/sampling.md.

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/report/report.h"

namespace thaw {

inline constexpr const char* kHandoverName = "log_likelihood.json";

struct Handover {
  // In hexadecimal, of the whole .npy file. Beside any other matrix, the hand-over is ignored.
  std::string matrix_sha256;
  std::vector<std::string> model_names;  // One per column.
  std::string summary_json = "{}";       // The likelihood stage's diagnostics: a JSON object.
  std::vector<report::Section> sections;
};

std::string SerializeHandover(const Handover& handover);

// `name` is for messages.
absl::StatusOr<Handover> ParseHandover(const std::string& name, std::string_view json);

}  // namespace thaw
