// `thaw surface`.

#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "proto/many.pb.h"
#include "worker/io/report/chart.h"
#include "worker/stages/many/field.h"
#include "worker/stages/many/many.h"
#include "worker/stages/many/points.h"
#include "worker/stages/many/terrain.h"
#include "worker/stages/sampling/results.h"
#include "worker/stages/sampling/section.h"

namespace thaw::many {
namespace {

using sampling::EnergyUnit;
using sampling::FormatEnergy;
using sampling::FormatEstimate;

constexpr std::array kAxisTitles = {"Node along the first axis", "Node along the second axis"};
// A place that is expected to hold fewer particles than this, within a node of it, counts as empty.
constexpr double kFewParticles = 3;
// A step this much longer than the two beside it together joins the ends of two lines of a grid.
constexpr double kJumpRatio = 1.5;

absl::Status SurfaceIntake(const SurfaceOptions& options, TaskContext& context) {
  if (options.grid_size() != 2) return absl::InvalidArgumentError("--grid takes two numbers");
  const int nodes = options.grid(0) * options.grid(1);
  if (nodes > kMostFieldNodes) {
    return absl::InvalidArgumentError(
        absl::StrCat("--grid has ", nodes, " nodes, over the limit of ", kMostFieldNodes));
  }
  if (const auto& ends = options.ends(); !ends.empty()) {
    if (ends.size() != 4 || std::max(ends[0], ends[2]) >= options.grid(0) ||
        std::max(ends[1], ends[3]) >= options.grid(1) ||
        (ends[0] == ends[2] && ends[1] == ends[3])) {
      return absl::InvalidArgumentError(
          "--ends takes two different nodes of the grid, each as two indices from 0");
    }
  }
  THAW_ASSIGN_OR_RETURN(Scoring scoring, PlanScoring(options.scores(), context));
  if (scoring.models != nodes) {
    return absl::InvalidArgumentError(
        absl::StrCat("--grid has ", nodes, " nodes, but there are ", scoring.models, " models"));
  }
  context.Fork(std::move(scoring.children), Task("surface.draw", options, scoring.arguments));
  return absl::OkStatus();
}

// Sizes that are exchanged, or names whose numbers sort badly, put distant models side by side.
absl::Status CheckGridOrder(const io::LikelihoodMatrix& matrix, std::array<int, 2> sizes) {
  const Points points = ColumnPoints(matrix.logs, matrix.models);
  for (const int axis : {0, 1}) {
    const int stride = axis == 0 ? sizes[1] : 1;
    const auto step = [&](int node) {
      return std::sqrt(points.SquaredDistance(node, node + stride));
    };
    std::vector<int> jumps;
    for (int node = 0; node < matrix.models; ++node) {
      const int along = node / stride % sizes[axis];
      if (along == 0 || along + 2 >= sizes[axis]) continue;
      if (step(node) > kJumpRatio * (step(node - stride) + step(node + stride)))
        jumps.push_back(node);
    }
    if (std::ssize(jumps) < std::max(2, sizes[1 - axis] / 2)) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "the models are not in the order of a %d by %d grid: numbers %d and %d (from 0) should be "
        "neighbours but are far apart, as are %d more pairs. Check --grid and the files' order, or "
        "keep them with --keep-order",
        sizes[0], sizes[1], jumps[0], jumps[0] + stride, jumps.size() - 1));
  }
  return absl::OkStatus();
}

// Each axis has the length 1.
sampling::Prior GridPrior(std::array<int, 2> sizes) {
  const int nodes = sizes[0] * sizes[1];
  std::vector<double> distances(nodes * nodes);
  for (int i = 0; i < nodes * nodes; ++i) {
    const auto [first_row, first_column] = std::div(i / nodes, sizes[1]);
    const auto [second_row, second_column] = std::div(i % nodes, sizes[1]);
    distances[i] = std::hypot((first_row - second_row) / (sizes[0] - 1.0),
                              (first_column - second_column) / (sizes[1] - 1.0));
  }
  return FieldPrior(std::move(distances), 2);
}

std::string PlaceText(const landscape::Place& place) {
  return absl::StrFormat("(%.3g, %.3g)", std::round(10 * place[0]) / 10,
                         std::round(10 * place[1]) / 10);
}

void WriteTables(const sampling::Sample& sample, const Terrain& terrain, const EnergyUnit& unit,
                 TaskContext& context) {
  const auto cells = [](const Estimate& energy) {
    return absl::StrFormat("%.6f,%.6f,%.6f", std::max(0.0, energy.mean), energy.q05, energy.q95);
  };
  std::string csv = "node,i,j,mean,q05,q95,population,rhat,ess" + KcalHeader(unit) + "\n";
  for (int node = 0; node < terrain.grid.cells(); ++node) {
    absl::StrAppendFormat(&csv, "%d,%d,%d,%s,%.8g,%.6f,%.1f%s\n", node, terrain.grid.Along(0, node),
                          terrain.grid.Along(1, node), cells(terrain.energies_kt[node]),
                          terrain.populations[node].mean, sample.diagnostics[node].rhat,
                          sample.diagnostics[node].bulk_ess,
                          KcalCells(terrain.energies_kt[node], unit));
  }
  context.Result("surface.csv", Blob(std::move(csv)));
  context.Result(
      "draws.npy",
      Blob(sampling::DrawsNpy(sample.profiles, {terrain.grid.sizes[0], terrain.grid.sizes[1]})));
  if (!terrain.route) return;
  const Route& route = *terrain.route;
  csv = "s,i,j,mean,q05,q95" + KcalHeader(unit) + "\n";
  for (size_t k = 0; k < route.places.size(); ++k) {
    absl::StrAppendFormat(&csv, "%.6f,%.4f,%.4f,%s%s\n", k / (route.places.size() - 1.0),
                          route.places[k][0], route.places[k][1], cells(route.energies_kt[k]),
                          KcalCells(route.energies_kt[k], unit));
  }
  context.Result("path.csv", Blob(std::move(csv)));
}

// Energies at even steps from 0 to `last`.
report::Chart EnergyChart(const char* title, double last, std::span<const Estimate> energies_kt,
                          const EnergyUnit& unit) {
  report::Layer band{report::Mark::kBand, "90% interval"};
  report::Layer line{report::Mark::kLine, "Posterior mean"};
  for (const auto& [mean, q05, q95] : energies_kt) {
    band.x.push_back(last * band.x.size() / (energies_kt.size() - 1));
    band.y.push_back(unit.per_kt * q05);
    band.z.push_back(unit.per_kt * q95);
    line.y.push_back(unit.per_kt * mean);
  }
  line.x = band.x;
  return {{title}, {absl::StrCat("Free energy, G (", unit.name, ")")}, {band, line}};
}

std::vector<report::Block> MapFigures(const Terrain& terrain, int64_t particles,
                                      const EnergyUnit& unit) {
  const double most = std::ranges::max(terrain.populations, {}, &Estimate::mean).mean * particles;
  const double highest_kt = std::max(std::log(most), 1.0);
  report::Layer energies{report::Mark::kCells, absl::StrCat("G (", unit.name, ")")};
  report::Layer widths{report::Mark::kCells, absl::StrCat("Width (", unit.name, ")")};
  for (int node = 0; const auto& [mean, q05, q95] : terrain.energies_kt) {
    energies.x.push_back(terrain.grid.Along(0, node));
    energies.y.push_back(terrain.grid.Along(1, node++));
    energies.z.push_back(unit.per_kt * std::clamp(mean, 0.0, highest_kt));
    widths.z.push_back(unit.per_kt * (q95 - q05));
  }
  widths.x = energies.x;
  widths.y = energies.y;
  report::Chart chart{{.title = kAxisTitles[0], .whole_numbers = true},
                      {.title = kAxisTitles[1], .whole_numbers = true},
                      {widths},
                      report::kHalfWidthPixels,
                      380};
  report::Figure width_figure = Draw("widths", "The width of each node's 90% interval.", chart);
  chart.layers = {energies};
  if (terrain.route) {
    report::Layer& line = chart.layers.emplace_back(report::Layer{.colour = 1});
    for (const landscape::Place& place : terrain.route->places) {
      line.x.push_back(place[0]);
      line.y.push_back(place[1]);
    }
  }
  return {Draw("surface",
               absl::StrCat("The mean surface", terrain.route ? " and the least-energy path" : "",
                            ". The colours end where a node holds one particle."),
               chart),
          std::move(width_figure)};
}

report::Section SurfaceSection(const Terrain& terrain, int64_t particles, const EnergyUnit& unit,
                               std::span<const std::string> warnings) {
  report::Facts facts{{{"Particles", absl::StrCat(particles)},
                       {"Nodes", absl::StrCat(terrain.grid.sizes[0], " × ", terrain.grid.sizes[1])},
                       {"Wells", absl::StrCat(terrain.basins.size())}}};
  if (terrain.route) {
    facts.facts.push_back({"Barrier, forward", FormatEnergy(terrain.route->forward_kt, unit)});
    facts.facts.push_back({"Barrier, back", FormatEnergy(terrain.route->backward_kt, unit)});
  }
  report::Section section{"Free-energy surface", {std::move(facts)}};
  std::vector<report::Block>& blocks = section.blocks;
  for (const std::string& warning : warnings) blocks.emplace_back(report::Warning{warning});
  std::ranges::move(MapFigures(terrain, particles, unit), std::back_inserter(blocks));
  if (terrain.route) {
    report::Chart chart =
        EnergyChart("Position on the path, s", 1, terrain.route->energies_kt, unit);
    chart.width_pixels = report::kFullWidthPixels;
    blocks.emplace_back(Draw("path",
                             absl::StrCat("The surface along the least-energy path from ",
                                          PlaceText(terrain.route->places.front()), " to ",
                                          PlaceText(terrain.route->places.back()), "."),
                             chart));
  }
  for (const int axis : {0, 1}) {
    blocks.emplace_back(Draw(absl::StrCat("axis-", axis + 1),
                             "The profile along one axis, with the other summed over.",
                             EnergyChart(kAxisTitles[axis], terrain.grid.sizes[axis] - 1,
                                         terrain.profiles_kt[axis], unit)));
  }
  report::Table table{
      "Wells, with 90% intervals. A population is that of the whole basin.",
      {"Node", absl::StrCat("Above the deepest (", unit.name, ")"), "Population (%)"}};
  for (const Basin& basin : terrain.basins) {
    table.rows.push_back({PlaceText(terrain.grid.PlaceOf(basin.node)),
                          FormatEstimate(basin.energy_kt, 2, "", unit.per_kt),
                          FormatEstimate(basin.population, 1, "", 100)});
  }
  blocks.emplace_back(std::move(table));
  return section;
}

bool TopIsEmpty(const Terrain& terrain, int64_t particles) {
  double population = 0;
  for (int node = 0; node < terrain.grid.cells(); ++node) {
    if (landscape::Distance(terrain.grid.PlaceOf(node),
                            terrain.route->places[terrain.route->top]) <= 1) {
      population += terrain.populations[node].mean;
    }
  }
  return population * particles < kFewParticles;
}

void WriteSurface(const sampling::Sample& sample, const Terrain& terrain, const EnergyUnit& unit,
                  const sampling::ScoredParticles& scored, TaskContext& context) {
  const int64_t particles = scored.matrix.particles();
  nlohmann::ordered_json summary = {{"particles", particles},
                                    {"particles_left_out", scored.matrix.rows_left_out},
                                    {"grid", terrain.grid.sizes}};
  for (const Basin& basin : terrain.basins) {
    summary["wells"].push_back(
        {{"node", {terrain.grid.Along(0, basin.node), terrain.grid.Along(1, basin.node)}},
         {"above_deepest_kt", ToJson(basin.energy_kt)},
         {"population", ToJson(basin.population)}});
    context.Conclude(absl::StrCat("Well at ", PlaceText(terrain.grid.PlaceOf(basin.node)),
                                  " holds ", FormatEstimate(basin.population, 1, "%", 100),
                                  " of the particles"));
  }
  std::vector<std::string> warnings;
  if (particles < terrain.grid.cells()) {
    warnings.emplace_back("With fewer particles than nodes, the surface is mostly the prior's.");
  }
  if (terrain.route) {
    const Route& route = *terrain.route;
    const landscape::Place& top = route.places[route.top];
    const bool empty = TopIsEmpty(terrain, particles);
    summary["barrier"] = {{"place", {top[0], top[1]}},
                          {"forward_kt", ToJson(route.forward_kt)},
                          {"backward_kt", ToJson(route.backward_kt)},
                          {"lower_bound_only", empty}};
    context.Conclude(absl::StrCat("Barrier at ", PlaceText(top), " is ",
                                  FormatEnergy(route.forward_kt, unit), " forward and ",
                                  FormatEnergy(route.backward_kt, unit), " back"));
    if (empty) {
      warnings.emplace_back(
          "Hardly any particle lies on the barrier. The data show only that it is at least about "
          "as high as its lower bound; the rest of its height, and the path's course, come from "
          "the prior.");
    }
  } else {
    context.Conclude(
        "No second well stands in 95% of the draws; --ends gives a path between any nodes");
  }
  for (const std::string& warning : warnings) context.Warn(warning);
  context.Conclude(ConvergenceLine(sample));
  WriteTables(sample, terrain, unit, context);
  WriteReport("free-energy surface", scored,
              {SurfaceSection(terrain, particles, unit, warnings),
               ChainsSection(sample, terrain.basins[0].node)},
              context);
  context.Summarize("surface", summary);
  context.Summarize("sampling", SamplingSummary(sample, unit));
}

absl::Status DrawSurface(const SurfaceOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const sampling::ScoredParticles scored, sampling::TakeMatrix(context));
  const std::array sizes = {options.grid(0), options.grid(1)};
  if (!options.scores().likelihood().model_input().keep_order()) {
    THAW_RETURN_IF_ERROR(CheckGridOrder(scored.matrix, sizes));
  }
  THAW_ASSIGN_OR_RETURN(
      const sampling::Sample sample,
      SampleField(scored.matrix.logs, GridPrior(sizes), options.chains(), context));
  std::optional<std::array<int, 2>> ends;
  if (const auto& at = options.ends(); !at.empty()) {
    ends = {at[0] * sizes[1] + at[1], at[2] * sizes[1] + at[3]};
  }
  WriteSurface(sample, DescribeTerrain(sample.profiles, sizes, ends), EnergyUnit::For(options),
               scored, context);
  return absl::OkStatus();
}

}  // namespace

void RegisterSurface(Registry& registry) {
  registry.Add({.name = "surface", .stage = "Reading inputs", .intake = true}, SurfaceIntake);
  registry.Add({.name = "surface.draw", .stage = "Sampling surfaces"}, DrawSurface);
}

}  // namespace thaw::many
