#include "worker/stages/sampling/section.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "worker/io/report/chart.h"

namespace thaw::sampling {
namespace {

using report::Chart;
using report::Layer;
using report::Mark;

constexpr int kTracePoints = 300;  // Per chain.
constexpr size_t kTracedChains = 8;
constexpr int kDrawnProfiles = 12;
constexpr size_t kMaxNodesWithBars = 60;
constexpr int kGrey = -1;

std::string Fixed(double value, int decimals) { return absl::StrFormat("%.*f", decimals, value); }

std::string WithUnit(const char* title, const EnergyUnit& unit) {
  return absl::StrCat(title, " (", unit.name, ")");
}

// Runs along the path, with y(node index) and z(node index).
template <typename Y, typename Z>
Layer AtNodes(const Landscape& landscape, Layer layer, const Y& y, const Z& z) {
  for (size_t m = 0; m < landscape.nodes.size(); ++m) {
    layer.x.push_back(landscape.nodes[m].s);
    layer.y.push_back(y(m));
    layer.z.push_back(z(m));
  }
  return layer;
}

template <typename Y>
Layer AtNodes(const Landscape& landscape, Layer layer, const Y& y) {
  return AtNodes(landscape, std::move(layer), y, y);
}

report::Figure ProfileFigure(const Landscape& landscape, const EnergyUnit& unit) {
  const Curves curves = SplineCurves(landscape);
  Chart chart{{kPathTitle}, {WithUnit("Free energy, G", unit)}, {}, report::kFullWidthPixels, 420};
  chart.layers = {{Mark::kBand, "90% interval", curves.s, curves.q05, curves.q95},
                  {Mark::kLine, "Posterior mean", curves.s, curves.mean},
                  AtNodes(landscape, {Mark::kPoints},
                          [&](int m) { return landscape.nodes[m].energy_kt.mean; })};
  for (Layer& layer : chart.layers) {
    for (double& energy : layer.y) energy *= unit.per_kt;
    for (double& energy : layer.z) energy *= unit.per_kt;
  }
  return Draw("profile",
              "The free-energy profile. Points are the nodes; the curves are cubic splines through "
              "their means and their 5% and 95% bounds.",
              chart);
}

report::Figure PopulationFigure(const Landscape& landscape) {
  const auto percent = [&](double Estimate::* part) {
    return [&, part](int m) { return 100 * landscape.nodes[m].population.*part; };
  };
  const bool bars =
      landscape.nodes.size() <= kMaxNodesWithBars &&
      std::ranges::all_of(landscape.nodes, [&](const Node& node) {
        return std::abs(std::remainder(node.s * (landscape.nodes.size() - 1), 1)) < 1e-6;
      });
  Chart chart{{kPathTitle}, {.title = "Population (%)", .from_zero = true}};
  chart.layers = {AtNodes(landscape, {bars ? Mark::kBars : Mark::kLine}, percent(&Estimate::mean)),
                  AtNodes(landscape, {bars ? Mark::kIntervals : Mark::kBand},
                          percent(&Estimate::q05), percent(&Estimate::q95))};
  return Draw("populations", "The share of particles at each node, with its 90% interval.", chart);
}

report::Figure DrawsFigure(const Draws& profiles, const Landscape& landscape,
                           const EnergyUnit& unit) {
  Chart chart{{kPathTitle}, {WithUnit("G", unit)}};
  for (int64_t i = 0; i < kDrawnProfiles; ++i) {
    const std::span<const double> g = profiles[(2 * i + 1) * profiles.total() / 2 / kDrawnProfiles];
    chart.layers.push_back(
        AtNodes(landscape, {Mark::kThinLine}, [&](int m) { return unit.per_kt * g[m]; }));
  }
  return Draw("draws", "Some of the profiles drawn. The data allow each of them.", chart);
}

report::Table WellTable(const Landscape& landscape, const EnergyUnit& unit) {
  report::Table table{
      "Wells, with 90% intervals. A population is that of the whole basin.",
      {"Well", "Node", "Position, s", WithUnit("Above the deepest", unit), "Population (%)"}};
  for (const Well& well : landscape.wells) {
    table.rows.push_back({absl::StrCat(table.rows.size() + 1), absl::StrCat(well.node),
                          FormatEstimate(well.s, 2),
                          well.energy_kt.q05 == well.energy_kt.q95
                              ? "0"
                              : FormatEstimate(well.energy_kt, 2, "", unit.per_kt),
                          FormatEstimate(well.population, 1, "", 100)});
  }
  return table;
}

report::Table BarrierTable(const Landscape& landscape, const EnergyUnit& unit) {
  report::Table table{
      "Barriers, from the bottom of each well to the highest node between the two. Only those that "
      "stand in 95% of the draws are listed.",
      {"Between wells", "Node", "Position, s", WithUnit("Forward", unit),
       WithUnit("Backward", unit)}};
  for (const Barrier& barrier : landscape.barriers) {
    const size_t left = table.rows.size() + 1;
    table.rows.push_back({absl::StrCat(left, " and ", left + 1), absl::StrCat(barrier.node),
                          Fixed(landscape.nodes[barrier.node].s, 2),
                          FormatEstimate(barrier.forward_kt, 2, "", unit.per_kt),
                          FormatEstimate(barrier.backward_kt, 2, "", unit.per_kt)});
  }
  return table;
}

report::Table NodeTable(const Sample& sample, const Landscape& landscape, const EnergyUnit& unit,
                        std::span<const std::string> model_names) {
  report::Table table{
      "Every node, with 90% intervals. profile.csv has these in full.",
      {"Node", "s", WithUnit("G", unit), "Population (%)", "R-hat", "Bulk ESS", "Tail ESS"}};
  if (!model_names.empty()) table.header.insert(table.header.begin() + 1, "Model");
  for (size_t m = 0; m < landscape.nodes.size(); ++m) {
    const Node& node = landscape.nodes[m];
    const auto& [rhat, bulk_ess, tail_ess] = sample.diagnostics[m];
    std::vector<std::string>& row = table.rows.emplace_back();
    row = {absl::StrCat(m),
           Fixed(node.s, 3),
           FormatEstimate(node.energy_kt, 2, "", unit.per_kt),
           FormatEstimate(node.population, 2, "", 100),
           Fixed(rhat, 3),
           Fixed(bulk_ess, 0),
           Fixed(tail_ess, 0)};
    if (!model_names.empty()) row.insert(row.begin() + 1, model_names[m]);
  }
  return table;
}

report::Figure TraceFigure(const Draws& profiles, int node, const std::string& role) {
  Chart chart{{.title = "Draw", .whole_numbers = true},
              {absl::StrCat("G at node ", node, " (kT)")}};
  const int stride = (profiles.length() - 1) / kTracePoints + 1;
  for (int chain = 0; chain < std::min(profiles.chains.size(), kTracedChains); ++chain) {
    Layer layer{.mark = Mark::kThinLine, .colour = chain};
    for (int draw = 0; draw < profiles.length(); draw += stride) {
      layer.x.push_back(draw + 1);
      layer.y.push_back(profiles[chain * profiles.length() + draw][node]);
    }
    chart.layers.push_back(std::move(layer));
  }
  return Draw(absl::StrCat("chains-node-", node),
              absl::StrCat("The chains, one to a colour, at ", role,
                           ". They should overlap, and not drift."),
              chart);
}

report::Figure EssFigure(const Sample& sample, const Landscape& landscape) {
  Chart chart{{kPathTitle}, {.title = "Effective sample size (draws)", .from_zero = true}};
  chart.layers = {AtNodes(landscape, {Mark::kPoints, "Bulk"},
                          [&](int m) { return sample.diagnostics[m].bulk_ess; }),
                  AtNodes(landscape, {.mark = Mark::kPoints, .label = "Tail", .colour = 1},
                          [&](int m) { return sample.diagnostics[m].tail_ess; })};
  return Draw("ess", "How many independent draws the mean (bulk) and the bounds (tail) rest on.",
              chart);
}

report::Figure RhatFigure(const Sample& sample, const Landscape& landscape) {
  const double limit = sample.by_nuts() ? kMaxRhat : kMaxMetropolisRhat;
  Chart chart{{kPathTitle}, {"R-hat"}};
  chart.layers = {AtNodes(landscape, {Mark::kPoints, "Rank-normalised R-hat"},
                          [&](int m) { return sample.diagnostics[m].rhat; }),
                  {Mark::kDashed, "Limit", {0, 1}, {limit, limit}, {}, kGrey}};
  return Draw("rhat", "R-hat is 1 where the chains agree.", chart);
}

}  // namespace

std::string FormatEstimate(const Estimate& estimate, int decimals, const char* unit,
                           double factor) {
  // Adding zero turns a mean that rounds to −0 into 0.
  const auto text = [&](double value) {
    const double scale = std::pow(10, decimals);
    return Fixed(std::round(factor * value * scale) / scale + 0.0, decimals);
  };
  return absl::StrCat(text(estimate.mean), unit, " (", text(estimate.q05), " to ",
                      text(estimate.q95), ")");
}

std::string FormatEnergy(const Estimate& energy_kt, const EnergyUnit& unit) {
  return FormatEstimate(energy_kt, 2, absl::StrCat(" ", unit.name).c_str(), unit.per_kt);
}

report::Section ProfileSection(const Sample& sample, const Landscape& landscape, int64_t particles,
                               const EnergyUnit& unit, std::span<const std::string> model_names,
                               std::span<const std::string> warnings) {
  report::Facts facts{{{"Particles", absl::StrCat(particles)},
                       {"Nodes", absl::StrCat(landscape.nodes.size())},
                       {"Wells", absl::StrCat(landscape.wells.size())}}};
  std::vector<Estimate> heights;
  for (const Barrier& barrier : landscape.barriers) {
    heights.insert(heights.end(), {barrier.forward_kt, barrier.backward_kt});
  }
  if (!heights.empty()) {
    facts.facts.push_back({"Highest barrier (90% interval)",
                           FormatEnergy(std::ranges::max(heights, {}, &Estimate::mean), unit)});
  }
  report::Section section{"Free-energy profile", {std::move(facts)}};
  std::vector<report::Block>& blocks = section.blocks;
  for (const std::string& warning : warnings) blocks.emplace_back(report::Warning{warning});
  blocks.insert(blocks.end(), {ProfileFigure(landscape, unit), PopulationFigure(landscape),
                               DrawsFigure(sample.profiles, landscape, unit),
                               report::Heading{"Wells and barriers"}, WellTable(landscape, unit)});
  if (heights.empty()) {
    blocks.emplace_back(report::Paragraph{"No barrier stands in 95% of the draws."});
  } else {
    blocks.emplace_back(BarrierTable(landscape, unit));
  }
  blocks.insert(blocks.end(),
                {report::Heading{"Nodes"}, NodeTable(sample, landscape, unit, model_names)});
  return section;
}

report::Section ChainsSection(const Sample& sample, int deepest_node) {
  const Draws& profiles = sample.profiles;
  const Diagnostics worst = Worst(sample.diagnostics);
  report::Facts facts{
      {{"Sampler", sample.by_nuts() ? "NUTS" : "Metropolis"},
       {"Chains × draws", absl::StrCat(profiles.chains.size(), " × ", profiles.length())},
       {"Largest R-hat", Fixed(worst.rhat, 3)},
       {"Smallest bulk ESS", Fixed(worst.bulk_ess, 0)},
       {"Smallest tail ESS", Fixed(worst.tail_ess, 0)}}};
  facts.facts.push_back(
      sample.by_nuts() ? report::Facts::Fact{"Divergences", absl::StrCat(sample.divergences)}
                       : report::Facts::Fact{"Accepted", Fixed(100 * sample.acceptance, 0) + "%"});
  const int slowest = std::ranges::min_element(sample.diagnostics, {}, &Diagnostics::bulk_ess) -
                      sample.diagnostics.begin();
  report::Section section{
      "Sampling",
      {std::move(facts), TraceFigure(profiles, deepest_node, "the deepest well"),
       TraceFigure(profiles, slowest, "the node that mixes most slowly")}};
  if (sample.by_nuts()) {
    const auto scale = [&](int index, const char* unit) {
      return FormatEstimate(Summarise(sample.prior.Column(index)), 2, unit);
    };
    section.blocks.emplace_back(report::Table{
        "The prior is a smooth part plus a random walk. Their scales are inferred from the data.",
        {"Scale of the prior", "Mean (90% interval)"},
        {{"Amplitude of the smooth part", scale(0, " kT")},
         {"Length over which it is smooth", scale(1, " of the whole")},
         {"Reach of the random walk over the whole", scale(2, " kT")}}});
  }
  return section;
}

report::Section ConvergenceSection(const Sample& sample, const Landscape& landscape) {
  const int deepest = std::ranges::min(landscape.wells, {}, [&](const Well& well) {
                        return landscape.nodes[well.node].energy_kt.mean;
                      }).node;
  report::Section section = ChainsSection(sample, deepest);
  section.blocks.insert(section.blocks.end(),
                        {EssFigure(sample, landscape), RhatFigure(sample, landscape)});
  return section;
}

}  // namespace thaw::sampling
