#pragma once

// The particles' coordinates and their errors, from thaw or another program.

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/compute/point_set.h"
#include "worker/stages/inputs.h"

namespace thaw {
class LandscapeOptions;
}

namespace thaw::landscape {

// Of the particles that are kept, all with unit weight.
struct Embedding {
  int dimensions() const { return best.dimensions(); }
  int size() const { return best.size(); }
  std::span<const float> Covariance(int particle) const {
    const size_t entries = dimensions() * dimensions();
    return std::span(covariances).subspan(particle * entries, entries);
  }

  int input_rows = 0;
  int usable_rows = 0;             // Before the most uncertain were dropped.
  std::vector<int> rows;           // In the input.
  PointSet best;                   // The file's own estimates, which a prior may have drawn in.
  PointSet unbiased;               // The truth plus an error of mean zero.
  std::vector<float> covariances;  // Of that error. Empty if unknown.
  std::vector<double> contrast;    // By input row. Empty if unknown.
  std::string errors_from;         // A file's name, for the report.
  std::vector<std::string> warnings;
  bool is_linear = false;      // It is from thaw subspace, whose maps may lie beside it.
  bool is_noise = false;       // That found no component to be signal.
  std::vector<double> angles;  // By input row, if that turned the poses: rot, tilt and psi.
};

// `left_out` is empty, or by row.
absl::StatusOr<Embedding> ReadEmbedding(const LandscapeOptions& options, const Inputs& inputs,
                                        const std::vector<bool>& left_out = {});

}  // namespace thaw::landscape
