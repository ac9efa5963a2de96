#include "worker/stages/sampling/checks.h"

#include <algorithm>
#include <cmath>

#include "proto/status_macros.h"
#include "worker/stages/sampling/posterior.h"

namespace thaw::sampling {
namespace {

using Eigen::ArrayXd;
using Eigen::MatrixXd;

// Parts need only a rough profile, and are not worth sampling with too few particles or too many
// nodes.
constexpr int kPartChains = 2;
constexpr int kPartEss = 100;
constexpr int kMostPartDraws = 4000;
constexpr size_t kFewestParticles = 200;
constexpr int kMostNodes = 100;

constexpr double kChanceFactor = 1.8;
constexpr double kSlightKt = 0.1;

// Nodes × draws: minus the logarithms of the populations.
MatrixXd Surprisals(const Draws& profiles, std::span<const double> log_width) {
  const Draws populations = Populations(profiles, log_width);
  MatrixXd values(profiles.quantities, profiles.total());
  for (int draw = 0; draw < values.cols(); ++draw) {
    values.col(draw) =
        -Eigen::Map<const ArrayXd>(populations[draw].data(), values.rows()).max(1e-300).log();
  }
  return values;
}

ArrayXd AsArray(const std::vector<double>& values) {
  return Eigen::Map<const ArrayXd>(values.data(), std::ssize(values));
}

struct Division {
  std::string name;
  std::vector<std::string> part_names;
  std::vector<std::vector<double>> logs;
};

Division Divide(std::span<const double> logs, size_t nodes, const Split& split) {
  Division division{split.name, split.parts, std::vector<std::vector<double>>(split.parts.size())};
  if (split.part_of_row.size() * nodes != logs.size()) return division;
  for (size_t row = 0; row < split.part_of_row.size(); ++row) {
    const size_t part = split.part_of_row[row] - '0';
    if (part >= division.logs.size()) continue;
    std::ranges::copy(logs.subspan(row * nodes, nodes), std::back_inserter(division.logs[part]));
  }
  return division;
}

// The same particles at two band limits.
Division DivideByBand(std::span<const double> logs, size_t nodes, const Handover& handover) {
  Division division{"band limit", handover.band_names, std::vector<std::vector<double>>(2)};
  if (handover.band_names.size() != 2 ||
      handover.coarse_rows.size() * nodes != handover.coarse_logs.size()) {
    return division;
  }
  for (const size_t row : handover.coarse_rows) {
    if (row >= logs.size() / nodes) continue;
    std::ranges::copy(logs.subspan(row * nodes, nodes), std::back_inserter(division.logs[0]));
  }
  division.logs[1].assign(handover.coarse_logs.begin(), handover.coarse_logs.end());
  return division;
}

// `zero` takes a surprisal to the whole profile's G.
absl::StatusOr<Comparison> SampleParts(const Division& division, const NodeSpacing& spacing,
                                       const ArrayXd& zero, uint64_t seed,
                                       const Progress& progress) {
  Comparison comparison{division.name};
  for (size_t part = 0; part < division.logs.size(); ++part) {
    if (division.logs[part].size() < kFewestParticles * spacing.s.size()) continue;
    const absl::StatusOr<Sample> sample = SampleByNuts(
        division.logs[part], PathPrior(spacing), {kPartChains, kPartEss, kMostPartDraws, seed},
        [&](double) { return progress(1); });
    if (absl::IsAborted(sample.status())) continue;
    THAW_RETURN_IF_ERROR(sample.status());
    const MatrixXd draws = Surprisals(sample->profiles, {});
    const ArrayXd mean = draws.rowwise().mean();
    const ArrayXd variance = (draws.array().colwise() - mean).square().rowwise().mean();
    const ArrayXd energy = mean + zero;
    comparison.parts.push_back({division.part_names[part],
                                {energy.begin(), energy.end()},
                                {variance.begin(), variance.end()}});
  }
  return comparison;
}

// Fills in the deviations, and returns the variance at each node that chance does not explain.
ArrayXd Compare(const ArrayXd& populations, Comparison& comparison) {
  const double count = comparison.parts.size();
  ArrayXd mean = ArrayXd::Zero(populations.size()), between = mean, within = mean;
  for (const Comparison::Part& part : comparison.parts) mean += AsArray(part.mean_kt) / count;
  for (const Comparison::Part& part : comparison.parts) {
    between += (AsArray(part.mean_kt) - mean).square() / (count - 1);
    within += AsArray(part.variance_kt2) / count;
  }
  comparison.found_kt = std::sqrt((between * populations).sum());
  comparison.chance_kt = std::sqrt((within * populations).sum());
  return between - within;
}

}  // namespace

bool Comparison::disagrees() const {
  return found_kt > std::max(kChanceFactor * chance_kt, kSlightKt);
}

absl::StatusOr<Checks> CheckProfile(std::span<const double> logs, const NodeSpacing& spacing,
                                    const Sample& sample, const Handover& handover, uint64_t seed,
                                    const Progress& progress) {
  const int nodes = spacing.s.size();
  MatrixXd draws = Surprisals(sample.profiles, spacing.log_width);
  const ArrayXd populations = (-draws.array()).exp().rowwise().mean();
  const ArrayXd mean = draws.rowwise().mean();
  Checks checks;

  // The posterior's covariance times the information says how the mean follows the truth. Its
  // diagonal is the share of a change at one node that shows at that node.
  draws.colwise() -= mean.matrix();
  const ArrayXd shown =
      (Information(logs, populations) * draws).cwiseProduct(draws).rowwise().mean();
  const double particles = 1.0 * logs.size() / nodes;
  for (int m = 0; m < nodes; ++m) {
    const double share = std::clamp(shown[m] / std::max(1 - populations[m], 1e-6), 1e-6, 1.0);
    checks.resolution.push_back(
        std::min(1.0, std::exp(spacing.log_width[m]) / (nodes - 1) / share));
    checks.set_by_prior.push_back(share * std::max(5, nodes / 3) < 1 ||
                                  populations[m] * particles < kEmptyParticles);
  }

  ArrayXd zero = AsArray(spacing.log_width);
  zero -= (mean + zero).minCoeff();
  ArrayXd excess = ArrayXd::Zero(nodes);
  for (size_t i = 0; i <= handover.splits.size() && nodes <= kMostNodes; ++i) {
    const Division division = i < handover.splits.size() ? Divide(logs, nodes, handover.splits[i])
                                                         : DivideByBand(logs, nodes, handover);
    THAW_ASSIGN_OR_RETURN(Comparison comparison,
                          SampleParts(division, spacing, zero, seed, progress));
    if (comparison.parts.size() < 2) continue;
    const ArrayXd unexplained = Compare(populations, comparison);
    if (comparison.found_kt > comparison.chance_kt) excess = excess.max(unexplained);
    checks.comparisons.push_back(std::move(comparison));
  }
  for (const double variance : excess) checks.spread_kt.push_back(std::sqrt(variance));
  return checks;
}

}  // namespace thaw::sampling
