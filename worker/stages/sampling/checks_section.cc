#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "worker/io/report/chart.h"
#include "worker/stages/sampling/section.h"

namespace thaw::sampling {
namespace {

using report::Chart;
using report::Layer;
using report::Mark;

constexpr double kDeviationsIn90 = 1.645;

std::vector<double> Places(const Landscape& landscape) {
  std::vector<double> places(landscape.nodes.size());
  std::ranges::transform(landscape.nodes, places.begin(), &Node::s);
  return places;
}

Chart EnergyChart(const Landscape& landscape, const EnergyUnit& unit, const char* band_label) {
  Layer band{Mark::kBand, band_label, Places(landscape)};
  for (const Node& node : landscape.nodes) {
    band.y.push_back(unit.per_kt * node.energy_kt.q05);
    band.z.push_back(unit.per_kt * node.energy_kt.q95);
  }
  return {{kPathTitle}, {absl::StrCat("G (", unit.name, ")")}, {band}};
}

report::Figure SpreadFigure(const Landscape& landscape, const Checks& checks,
                            const EnergyUnit& unit) {
  Chart chart = EnergyChart(landscape, unit, "Statistical");
  Layer wider{.mark = Mark::kBand, .label = "With the spread", .x = Places(landscape), .colour = 1};
  for (size_t m = 0; m < landscape.nodes.size(); ++m) {
    const auto& [mean, q05, q95] = landscape.nodes[m].energy_kt;
    const double spread = kDeviationsIn90 * checks.spread_kt[m];
    wider.y.push_back(unit.per_kt * (mean - std::hypot(mean - q05, spread)));
    wider.z.push_back(unit.per_kt * (mean + std::hypot(q95 - mean, spread)));
  }
  chart.layers.insert(chart.layers.begin(), wider);
  return Draw("spread",
              "The 90% interval, and the same widened by the largest spread between parts of the "
              "data that chance does not explain.",
              chart);
}

report::Figure PartsFigure(const Landscape& landscape, const Comparison& comparison, int number,
                           const EnergyUnit& unit) {
  Chart chart = EnergyChart(landscape, unit, "All");
  chart.layers[0].colour = -1;
  for (const Comparison::Part& part : comparison.parts) {
    Layer line{.label = part.name,
               .x = Places(landscape),
               .colour = static_cast<int>(chart.layers.size()) - 1};
    for (const double energy : part.mean_kt) line.y.push_back(unit.per_kt * energy);
    chart.layers.push_back(std::move(line));
  }
  return Draw(absl::StrCat("parts-", number), absl::StrCat("The profile by ", comparison.name, "."),
              chart);
}

report::Figure ResolutionFigure(const Landscape& landscape, const Checks& checks) {
  Layer line{Mark::kLine, "Resolution", Places(landscape), checks.resolution};
  Layer by_prior{.mark = Mark::kPoints, .label = "Set by the prior", .colour = 1};
  for (size_t m = 0; m < landscape.nodes.size(); ++m) {
    if (checks.set_by_prior[m]) by_prior.x.push_back(line.x[m]), by_prior.y.push_back(line.y[m]);
  }
  Chart chart{{kPathTitle}, {.title = "Resolution (share of the path)", .from_zero = true}, {line}};
  if (!by_prior.x.empty()) chart.layers.push_back(by_prior);
  return Draw("resolution",
              "How finely the data resolve the path. A narrower well or barrier is flattened.",
              chart);
}

}  // namespace

report::Section ChecksSection(const Landscape& landscape, const Checks& checks,
                              const EnergyUnit& unit) {
  report::Section section{"Is it to be believed?"};
  std::vector<report::Block>& blocks = section.blocks;
  std::vector<int> by_prior;
  for (int m = 0; m < std::ssize(checks.set_by_prior); ++m) {
    if (checks.set_by_prior[m]) by_prior.push_back(m);
  }
  blocks.emplace_back(report::Paragraph{
      by_prior.empty()
          ? "The data set the profile at every node."
          : absl::StrCat("The prior, more than the data, sets the profile at these nodes: ",
                         absl::StrJoin(by_prior, ", "), ".")});
  blocks.emplace_back(ResolutionFigure(landscape, checks));
  if (checks.comparisons.empty()) return section;

  blocks.emplace_back(SpreadFigure(landscape, checks, unit));
  report::Table table{
      "Deviations between the profiles of parts of the data, weighted by population. Band limits "
      "are compared on a sample.",
      {"Split by", "Found (kT)", "By chance (kT)", "Verdict"}};
  for (const Comparison& comparison : checks.comparisons) {
    blocks.emplace_back(PartsFigure(landscape, comparison, table.rows.size(), unit));
    table.rows.push_back({comparison.name, absl::StrFormat("%.2f", comparison.found_kt),
                          absl::StrFormat("%.2f", comparison.chance_kt),
                          comparison.disagrees() ? "They disagree" : "They agree"});
  }
  blocks.emplace_back(std::move(table));
  return section;
}

}  // namespace thaw::sampling
