#pragma once

// The profile's sampler, for nodes that are not a path.

#include <span>
#include <vector>

#include "worker/io/report/report.h"
#include "worker/stages/sampling/matrix_input.h"
#include "worker/stages/sampling/sampler.h"
#include "worker/stages/stage.h"

namespace thaw {
class ChainOptions;
}

namespace thaw::many {

// The sampler's mass matrix is dense, so its time grows with the square of the nodes.
inline constexpr int kMostFieldNodes = 1024;

// Classical scaling: the coordinates along each principal axis, the longest first, of points with
// these squared distances (a square matrix).
std::vector<std::vector<double>> PrincipalCoordinates(std::vector<double> squared_distances);

// The prior of sampling/prior.h for nodes at these distances (a square matrix), which fill about
// so many dimensions. Its terms are the principal components of Brownian motion over the nodes;
// along a line they are the path's waves.
sampling::Prior FieldPrior(std::vector<double> distances, int dimensions);

absl::StatusOr<sampling::Sample> SampleField(std::span<const double> logs,
                                             const sampling::Prior& prior,
                                             const ChainOptions& options,
                                             const TaskContext& context);

// Writes report.html, with the likelihood's sections after these, and passes on its summary.
void WriteReport(const std::string& title, const sampling::ScoredParticles& scored,
                 std::vector<report::Section> sections, TaskContext& context);

}  // namespace thaw::many
