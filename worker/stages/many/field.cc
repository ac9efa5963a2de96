#include "worker/stages/many/field.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "absl/strings/str_format.h"
#include "proto/many.pb.h"
#include "worker/compute/symmetric.h"
#include "worker/physics/host_device.h"

namespace thaw::many {
namespace {

constexpr double kLeastVarianceShare = 1e-9;

double SquaredLength(const std::vector<double>& vector) {
  return std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0);
}

}  // namespace

std::vector<std::vector<double>> PrincipalCoordinates(std::vector<double> squared_distances) {
  std::vector<double>& matrix = squared_distances;
  const int size = std::lround(std::sqrt(matrix.size()));
  std::vector<double> means(size);
  for (size_t i = 0; i < matrix.size(); ++i) means[i / size] += matrix[i] / size;
  const double mean = std::reduce(means.begin(), means.end()) / size;
  for (size_t i = 0; i < matrix.size(); ++i) {
    matrix[i] = (means[i / size] + means[i % size] - mean - matrix[i]) / 2;
  }
  auto [variances, axes] = EigenSystemOf(matrix);
  axes.resize(std::ranges::count_if(variances, [least = kLeastVarianceShare * variances[0]](
                                                   double variance) { return variance > least; }));
  for (size_t j = 0; j < axes.size(); ++j) {
    for (double& coordinate : axes[j]) coordinate *= std::sqrt(variances[j]);
  }
  return axes;
}

// Brownian motion's mean squared difference is the distance, and its power falls as ω^−(d + 1).
sampling::Prior FieldPrior(std::vector<double> distances, int dimensions) {
  const std::vector<std::vector<double>> terms = PrincipalCoordinates(std::move(distances));
  sampling::Prior prior{std::vector<double>(terms[0].size())};
  for (const std::vector<double>& term : terms) {
    prior.basis.insert(prior.basis.end(), term.begin(), term.end());
    prior.frequencies.push_back(
        kPi * std::pow(SquaredLength(terms[0]) / SquaredLength(term), 1.0 / (dimensions + 1)));
  }
  return prior;
}

absl::StatusOr<sampling::Sample> SampleField(std::span<const double> logs,
                                             const sampling::Prior& prior,
                                             const ChainOptions& options,
                                             const TaskContext& context) {
  return sampling::SampleByNuts(
      logs, prior, {options.chains(), options.min_ess(), options.max_draws(), options.seed()},
      [&](double share) { return context.Progress(share, 1); });
}

void WriteReport(const std::string& title, const sampling::ScoredParticles& scored,
                 std::vector<report::Section> sections, TaskContext& context) {
  const auto& [matrix, handover] = scored;
  sections.insert(sections.end(), handover.sections.begin(), handover.sections.end());
  const std::string subtitle =
      absl::StrFormat("%d particles and %d models", matrix.particles(), matrix.models);
  context.Result("report.html", Blob(RenderHtml("thaw: " + title, subtitle, sections)));
  const auto likelihood = nlohmann::ordered_json::parse(handover.summary_json);
  if (!likelihood.empty()) context.Summarize("likelihood", likelihood);
}

}  // namespace thaw::many
