// `thaw ensemble`. A structure's weight is its prior weight times exp(−G), and G has the profile's
// prior, over the distances at which the particles see the structures.

#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "absl/strings/str_format.h"
#include "proto/many.pb.h"
#include "worker/io/csv.h"
#include "worker/io/file_kind.h"
#include "worker/io/npy.h"
#include "worker/io/number_table.h"
#include "worker/io/report/chart.h"
#include "worker/stages/many/field.h"
#include "worker/stages/many/groups.h"
#include "worker/stages/many/many.h"
#include "worker/stages/pack.h"
#include "worker/stages/sampling/results.h"
#include "worker/stages/sampling/section.h"

namespace thaw::many {
namespace {

using sampling::Estimate;

constexpr int kFewestGroups = 64;
constexpr int kSavedDraws = 1000;
constexpr int kHistogramBins = 16;
constexpr size_t kListedGroups = 10;

// The column headed "weight", or else the whole table.
absl::StatusOr<io::NumberTable> ReadWeightsTable(const io::FileHandle& file, int structures) {
  const auto named = io::ReadAnyNamedRows(file, "weight", {"weight"});
  if (named.ok() && !named->empty()) {
    io::NumberTable column{.columns = 1};
    for (const io::NamedRow& row : *named) column.values.push_back(row.numbers[0]);
    return column;
  }
  absl::StatusOr<io::NumberTable> table = io::ReadNumberTable(file);
  // The word may only be in the title of a list.
  const bool is_list = table.ok() && table->columns == 1 && std::ssize(table->values) == structures;
  return named.ok() || is_list ? table : named.status();
}

absl::StatusOr<std::vector<double>> ReadPriorWeights(const io::FileHandle& file, int structures) {
  THAW_ASSIGN_OR_RETURN(const io::FileKind kind, io::KindOf(file));
  std::vector<double> weights;
  int64_t columns = 1;
  if (kind == io::FileKind::kNumpy) {
    THAW_ASSIGN_OR_RETURN(io::NpyArray array, io::ReadNpy(*file));
    weights = std::move(array.values);
    if (array.shape.size() > 1) columns = array.shape.back();
  } else {
    THAW_ASSIGN_OR_RETURN(io::NumberTable table, ReadWeightsTable(file, structures));
    weights = std::move(table.values);
    columns = table.columns;
  }
  if (weights.empty() && kind != io::FileKind::kNumpy) {
    return io::BadInput(file->name(),
                        "holds only rising whole numbers, which look like labels; write the "
                        "weights with a decimal point");
  }
  if (columns > 1 && columns < std::ssize(weights)) {
    return io::BadInput(
        file->name(), "has ", columns,
        " columns of numbers; keep only the weights, or head their column 'weight'");
  }
  if (std::ssize(weights) != structures) {
    return io::BadInput(file->name(), "has ", weights.size(), " weights, but there are ",
                        structures, " structures");
  }
  for (size_t m = 0; m < weights.size(); ++m) {
    if (weights[m] >= 0 && std::isfinite(weights[m])) continue;
    return io::BadInput(file->name(), "weight number ", m + 1, " is ", weights[m],
                        weights[m] < 0 ? "; give weights, not their logarithms or energies" : "");
  }
  const double largest = std::ranges::max(weights);
  if (structures - std::ranges::count(weights, 0.0) < 2) {
    return io::BadInput(file->name(), "under two structures have any weight");
  }
  for (double& weight : weights) weight /= largest;
  return weights;
}

absl::Status EnsembleIntake(const EnsembleOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(Scoring scoring, PlanScoring(options.scores(), context));
  std::vector<double> weights(scoring.models, 1);
  if (options.has_prior_weights()) {
    THAW_ASSIGN_OR_RETURN(const io::FileHandle file,
                          context.inputs().Open(options.prior_weights()));
    THAW_ASSIGN_OR_RETURN(weights, ReadPriorWeights(file, scoring.models));
  }
  const double total = std::reduce(weights.begin(), weights.end());
  for (double& weight : weights) weight /= total;
  scoring.arguments.Set("weights", Pack(weights));
  context.Fork(std::move(scoring.children),
               Task("ensemble.draw", options.chains(), scoring.arguments));
  return absl::OkStatus();
}

struct Reweighting {
  // Of a structure's weight, and of its group's.
  double ShareOf(int structure) const {
    return group_of[structure] < 0 ? 0
                                   : prior[structure] / groups.prior_weights[group_of[structure]];
  }
  Estimate WeightOf(int structure) const {
    const auto [mean, q05, q95] = group_weights[std::max(group_of[structure], 0)];
    return {ShareOf(structure) * mean, ShareOf(structure) * q05, ShareOf(structure) * q95};
  }

  std::vector<double> prior;
  Groups groups;
  std::vector<int> group_of;  // −1 for a structure that has no weight.
  sampling::Draws draws;      // Of the groups' weights.
  std::vector<Estimate> group_weights;
  // Of the groups: the first two principal coordinates, in units of the first one's range.
  std::vector<std::vector<double>> axes;
};

sampling::Prior GroupPrior(const Groups& groups) {
  std::vector<double> distances = groups.squared_distances;
  const double longest = std::ranges::max(distances);
  for (double& distance : distances) distance = std::sqrt(distance / longest);
  sampling::Prior prior = FieldPrior(std::move(distances), 1);
  for (int g = 0; g < groups.size(); ++g) prior.mean_kt[g] = -std::log(groups.prior_weights[g]);
  return prior;
}

void Describe(const sampling::Sample& sample, Reweighting& result) {
  const Groups& groups = result.groups;
  result.draws = sampling::Populations(sample.profiles);
  result.group_of.assign(result.prior.size(), -1);
  for (int g = 0; g < groups.size(); ++g) {
    for (const int member : groups.members[g]) result.group_of[member] = g;
    result.group_weights.push_back(sampling::Summarise(result.draws.Column(g)));
  }
  result.axes = PrincipalCoordinates(groups.squared_distances);
  result.axes.resize(2, std::vector<double>(groups.size()));
  const auto [least, most] = std::ranges::minmax(result.axes[0]);
  for (double& x : result.axes[0]) x = (x - least) / (most - least);
  for (double& y : result.axes[1]) y /= most - least;
}

void WriteWeights(const Reweighting& result, std::span<const std::string> names,
                  TaskContext& context) {
  const int structures = result.prior.size();
  std::string csv = "structure,name,prior,mean,q05,q95,group,axis_1,axis_2\n";
  for (int m = 0; m < structures; ++m) {
    const auto [mean, q05, q95] = result.WeightOf(m);
    const int group = result.group_of[m];
    absl::StrAppendFormat(&csv, "%d,%s,%.8g,%.8g,%.8g,%.8g,%d,%.4f,%.4f\n", m,
                          io::CsvText(names.empty() ? "" : names[m]), result.prior[m], mean, q05,
                          q95, group, group < 0 ? NAN : result.axes[0][group],
                          group < 0 ? NAN : result.axes[1][group]);
  }
  context.Result("weights.csv", Blob(std::move(csv)));
  const int64_t count = std::min(kSavedDraws, result.draws.total());
  std::vector<double> weights(count * structures);
  for (int64_t i = 0; i < count; ++i) {
    const std::span<const double> draw = result.draws[i * result.draws.total() / count];
    for (int m = 0; m < structures; ++m) {
      weights[i * structures + m] = result.ShareOf(m) * draw[std::max(result.group_of[m], 0)];
    }
  }
  context.Result("weights.npy", Blob(io::EncodeNpy(weights, {count, structures})));
}

report::Figure AxisFigure(const Reweighting& result) {
  const int bins = std::clamp(result.groups.size() / 4, 2, kHistogramBins);
  report::Layer prior{.mark = report::Mark::kDashed, .label = "Prior", .colour = -1};
  report::Layer band{report::Mark::kBand, "90% interval"};
  report::Layer mean{report::Mark::kLine, "Posterior mean"};
  for (int bin = 0; bin < bins; ++bin) {
    std::vector<double> percents(result.draws.total());
    prior.y.push_back(0);
    // A group is shared between the two nearest bins.
    for (int g = 0; g < result.groups.size(); ++g) {
      const double percent = 100 * (1 - std::abs(result.axes[0][g] * (bins - 1) - bin));
      if (percent <= 0) continue;
      prior.y.back() += percent * result.groups.prior_weights[g];
      for (size_t i = 0; i < percents.size(); ++i) percents[i] += percent * result.draws[i][g];
    }
    const Estimate estimate = sampling::Summarise(std::move(percents));
    prior.x.push_back(bin / (bins - 1.0));
    band.y.push_back(estimate.q05);
    band.z.push_back(estimate.q95);
    mean.y.push_back(estimate.mean);
  }
  band.x = mean.x = prior.x;
  return Draw("axis", "The weights along the direction in which the structures differ most.",
              report::Chart{{"First principal axis (share of its range)"},
                            {.title = "Weight (%)", .from_zero = true},
                            {band, prior, mean}});
}

report::Figure ChangeFigure(const Reweighting& result) {
  report::Chart chart{{"First principal axis (share of its range)"},
                      {"Second principal axis (same unit)"},
                      {{.mark = report::Mark::kPoints, .label = "Undecided", .colour = -1},
                       {.mark = report::Mark::kPoints, .label = "Lost weight", .colour = 0},
                       {.mark = report::Mark::kPoints, .label = "Gained weight", .colour = 1}}};
  for (int g = 0; g < result.groups.size(); ++g) {
    const double prior = result.groups.prior_weights[g];
    report::Layer& layer = chart.layers[result.group_weights[g].q95 < prior   ? 1
                                        : result.group_weights[g].q05 > prior ? 2
                                                                              : 0];
    layer.x.push_back(result.axes[0][g]);
    layer.y.push_back(result.axes[1][g]);
  }
  return Draw("groups",
              "Each group of structures, and whether its 90% interval excludes its prior weight.",
              chart);
}

report::Figure StructureFigure(const Reweighting& result) {
  report::Layer points{report::Mark::kPoints};
  for (size_t m = 0; m < result.prior.size(); ++m) {
    points.x.push_back(m);
    points.y.push_back(std::log(result.WeightOf(m).mean / result.prior[m]));
  }
  return Draw("structures", "How the particles change each structure's weight.",
              report::Chart{{.title = "Structure", .whole_numbers = true},
                            {"Log of mean weight over prior weight"},
                            {points},
                            report::kFullWidthPixels});
}

report::Table GroupTable(const Reweighting& result, std::span<const std::string> names) {
  std::vector<int> order(result.groups.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](int g) { return result.group_weights[g].mean; });
  order.resize(std::min(order.size(), kListedGroups));
  report::Table table{"The heaviest groups, with 90% intervals. weights.csv has every structure.",
                      {"Group", "Structures", "One of them", "Prior (%)", "Weight (%)"}};
  for (const int g : order) {
    const std::vector<int>& members = result.groups.members[g];
    const int middle = members[members.size() / 2];
    table.rows.push_back({absl::StrCat(g), absl::StrCat(members.size()),
                          names.empty() ? absl::StrCat(middle) : names[middle],
                          absl::StrFormat("%.2f", 100 * result.groups.prior_weights[g]),
                          sampling::FormatEstimate(result.group_weights[g], 2, "", 100)});
  }
  return table;
}

void WriteEnsemble(const sampling::Sample& sample, const Reweighting& result,
                   const sampling::ScoredParticles& scored, TaskContext& context) {
  const Groups& groups = result.groups;
  double prior_squares = 0;
  double squares = 0;
  for (size_t m = 0; m < result.prior.size(); ++m) {
    prior_squares += std::pow(result.prior[m], 2);
    squares += std::pow(result.WeightOf(m).mean, 2);
  }
  double moved = 0;
  for (int g = 0; g < groups.size(); ++g) {
    moved += std::abs(result.group_weights[g].mean - groups.prior_weights[g]) / 2;
  }
  const int64_t particles = groups.logs.size() / groups.size();
  report::Section section{
      "Weights",
      {report::Facts{{{"Particles", absl::StrCat(particles)},
                      {"Structures", absl::StrCat(result.prior.size())},
                      {"Groups", absl::StrCat(groups.size())},
                      {"Weight moved", absl::StrFormat("%.1f%%", 100 * moved)},
                      {"Effective structures",
                       absl::StrFormat("%.0f, from %.0f", 1 / squares, 1 / prior_squares)}}},
       AxisFigure(result), ChangeFigure(result), StructureFigure(result),
       GroupTable(result, scored.handover.model_names)}};
  if (groups.too_coarse) {
    const std::string warning =
        absl::StrCat("The particles can tell more than ", groups.size(),
                     " groups of structures apart, which is the limit. Within a group, weights "
                     "keep their prior proportions.");
    section.blocks.insert(section.blocks.begin() + 1, report::Warning{warning});
    context.Warn(warning);
  }
  const int heaviest = std::ranges::max_element(result.group_weights, {}, &Estimate::mean) -
                       result.group_weights.begin();
  WriteWeights(result, scored.handover.model_names, context);
  WriteReport("ensemble weights", scored, {section, ChainsSection(sample, heaviest)}, context);
  context.Summarize("ensemble", {{"particles", particles},
                                 {"particles_left_out", scored.matrix.rows_left_out +
                                                            scored.matrix.particles() - particles},
                                 {"structures", result.prior.size()},
                                 {"groups", groups.size()},
                                 {"weight_moved", moved},
                                 {"prior_effective_structures", 1 / prior_squares},
                                 {"effective_structures", 1 / squares}});
  context.Summarize("sampling", SamplingSummary(sample, {}));
  context.Conclude(
      absl::StrFormat("The particles move %.1f%% of the weight of %d structures, in %d groups",
                      100 * moved, result.prior.size(), groups.size()));
  context.Conclude(ConvergenceLine(sample));
}

absl::Status DrawEnsemble(const ChainOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const sampling::ScoredParticles scored, sampling::TakeMatrix(context));
  Reweighting result;
  THAW_ASSIGN_OR_RETURN(result.prior, Unpack<std::vector<double>>(context.arguments(), "weights"));
  result.groups = FormGroups(scored.matrix.logs, result.prior, kFewestGroups, kMostFieldNodes);
  if (result.groups.size() < 2 || result.groups.logs.empty()) {
    return absl::InvalidArgumentError("no particle tells the weighted structures apart");
  }
  THAW_ASSIGN_OR_RETURN(
      const sampling::Sample sample,
      SampleField(result.groups.logs, GroupPrior(result.groups), options, context));
  Describe(sample, result);
  WriteEnsemble(sample, result, scored, context);
  return absl::OkStatus();
}

}  // namespace

void RegisterEnsemble(Registry& registry) {
  registry.Add({.name = "ensemble", .stage = "Reading inputs", .intake = true}, EnsembleIntake);
  registry.Add({.name = "ensemble.draw", .stage = "Sampling weights"}, DrawEnsemble);
}

}  // namespace thaw::many
