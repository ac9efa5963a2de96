#include "worker/stages/sampling/results.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "worker/io/npy.h"
#include "worker/stages/sampling/landscape.h"
#include "worker/stages/sampling/section.h"

namespace thaw::sampling {
namespace {

using Json = nlohmann::ordered_json;

std::string ProfileCsv(const Sample& sample, const Landscape& landscape, const EnergyUnit& unit) {
  std::string csv = "node,s,mean,q05,q95,population,rhat,ess" + KcalHeader(unit) + "\n";
  for (size_t m = 0; m < landscape.nodes.size(); ++m) {
    const auto& [s, energy, population] = landscape.nodes[m];
    absl::StrAppendFormat(&csv, "%d,%.6f,%.6f,%.6f,%.6f,%.8g,%.6f,%.1f%s\n", m, s,
                          std::max(0.0, energy.mean), energy.q05, energy.q95, population.mean,
                          sample.diagnostics[m].rhat, sample.diagnostics[m].bulk_ess,
                          KcalCells(energy, unit));
  }
  return csv;
}

std::string ChecksCsv(const Landscape& landscape, const Checks& checks) {
  std::string csv = "node,s,spread,resolution,set_by_prior\n";
  for (size_t m = 0; m < landscape.nodes.size(); ++m) {
    absl::StrAppendFormat(&csv, "%d,%.6f,%.4f,%.4f,%d\n", m, landscape.nodes[m].s,
                          checks.spread_kt[m], checks.resolution[m],
                          checks.set_by_prior[m] ? 1 : 0);
  }
  return csv;
}

Json ChecksSummary(const NodeSpacing& spacing, const Checks& checks) {
  Json json = {{"nodes_even", spacing.is_even}, {"splits", Json::array()}};
  for (const Comparison& comparison : checks.comparisons) {
    json["splits"].push_back({{"by", comparison.name},
                              {"found_kt", comparison.found_kt},
                              {"chance_kt", comparison.chance_kt},
                              {"disagrees", comparison.disagrees()}});
  }
  return json;
}

std::string SplineCsv(const Curves& curves) {
  std::string csv = "s,mean,q05,q95\n";
  for (size_t i = 0; i < curves.s.size(); ++i) {
    absl::StrAppendFormat(&csv, "%.6f,%.6f,%.6f,%.6f\n", curves.s[i], curves.mean[i], curves.q05[i],
                          curves.q95[i]);
  }
  return csv;
}

Json ProfileSummary(const Landscape& landscape, int64_t particles, int64_t particles_left_out) {
  Json json = {{"particles", particles},
               {"particles_left_out", particles_left_out},
               {"nodes", landscape.nodes.size()},
               {"wells", Json::array()},
               {"barriers", Json::array()}};
  for (const Well& well : landscape.wells) {
    json["wells"].push_back({{"node", well.node},
                             {"s", ToJson(well.s)},
                             {"above_deepest_kt", ToJson(well.energy_kt)},
                             {"population", ToJson(well.population)}});
  }
  for (const Barrier& barrier : landscape.barriers) {
    json["barriers"].push_back({{"node", barrier.node},
                                {"forward_kt", ToJson(barrier.forward_kt)},
                                {"backward_kt", ToJson(barrier.backward_kt)},
                                {"lower_bound_only", barrier.empty}});
  }
  return json;
}

std::vector<std::string> Warnings(const Sample& sample, const Landscape& landscape,
                                  const Checks& checks, int64_t particles) {
  std::vector<std::string> warnings;
  for (const Comparison& comparison : checks.comparisons) {
    if (!comparison.disagrees()) continue;
    warnings.push_back(
        absl::StrFormat("The profile changes with the %s by %.2f kT, where chance explains %.2f: "
                        "its interval is too narrow.",
                        comparison.name, comparison.found_kt, comparison.chance_kt));
  }
  if (particles < std::ssize(landscape.nodes)) {
    warnings.push_back(absl::StrFormat(
        "With %d particles (rows) for %d models (columns), the profile is mostly the prior's.",
        particles, landscape.nodes.size()));
  }
  for (const Barrier& barrier : landscape.barriers) {
    if (!barrier.empty) continue;
    warnings.push_back(absl::StrFormat(
        "Hardly any particle lies on the barrier at s = %.2f. The data show only that it is at "
        "least about as high as its lower bound; the rest of its height comes from the prior.",
        landscape.nodes[barrier.node].s));
  }
  if (sample.divergences > 0) {
    warnings.push_back(absl::StrFormat("%d of %d trajectories diverged.", sample.divergences,
                                       sample.profiles.total()));
  }
  if (!sample.by_nuts()) {
    warnings.emplace_back(
        "The paper's prior is improper: on weak data the profile drifts, however good R-hat is.");
  }
  return warnings;
}

void Conclude(const Sample& sample, const Landscape& landscape, const EnergyUnit& unit,
              TaskContext& context) {
  for (size_t i = 0; i < landscape.wells.size(); ++i) {
    const Well& well = landscape.wells[i];
    context.Conclude(absl::StrFormat("Well at s = %.2f holds %s of the particles",
                                     landscape.nodes[well.node].s,
                                     FormatEstimate(well.population, 1, "%", 100)));
    if (i == landscape.barriers.size()) break;
    const Barrier& barrier = landscape.barriers[i];
    context.Conclude(absl::StrFormat(
        "Barrier at s = %.2f is %s forward and %s back", landscape.nodes[barrier.node].s,
        FormatEnergy(barrier.forward_kt, unit), FormatEnergy(barrier.backward_kt, unit)));
  }
  context.Conclude(ConvergenceLine(sample));
}

}  // namespace

std::string DrawsNpy(const Draws& draws, std::vector<int64_t> node_shape) {
  std::vector<double> values;
  for (const std::vector<double>& chain : draws.chains) {
    values.insert(values.end(), chain.begin(), chain.end());
  }
  node_shape.insert(node_shape.begin(), {std::ssize(draws.chains), draws.length()});
  return io::EncodeNpy(values, node_shape);
}

Json ToJson(const Estimate& estimate) {
  return {{"mean", estimate.mean}, {"q05", estimate.q05}, {"q95", estimate.q95}};
}

Json SamplingSummary(const Sample& sample, const EnergyUnit& unit) {
  const Diagnostics worst = Worst(sample.diagnostics);
  Json json = {{"sampler", sample.by_nuts() ? "nuts" : "metropolis"},
               {"converged", true},
               {"chains", sample.profiles.chains.size()},
               {"draws_per_chain", sample.profiles.length()},
               {"max_rhat", worst.rhat},
               {"min_bulk_ess", worst.bulk_ess},
               {"min_tail_ess", worst.tail_ess},
               {"acceptance", sample.acceptance},
               {"likelihood_evaluations", sample.evaluations}};
  if (unit.temperature_kelvin) {
    json["temperature_kelvin"] = *unit.temperature_kelvin;
    json["kcal_per_mol_per_kt"] = unit.per_kt;
  }
  if (!sample.by_nuts()) return json;
  json["warm_up_draws_per_chain"] = sample.warm_up_draws;
  json["step_size"] = sample.step_size;
  json["moves_kept"] = sample.moves_kept;
  json["divergences"] = sample.divergences;
  int index = 0;
  for (const char* scale : {"amplitude_kt", "length", "walk_kt"}) {
    json["prior"][scale] = ToJson(Summarise(sample.prior.Column(index++)));
  }
  return json;
}

std::string ConvergenceLine(const Sample& sample) {
  const Diagnostics worst = Worst(sample.diagnostics);
  return absl::StrFormat("Intervals are 90%%; the largest R-hat is %.3f and the smallest ESS %.0f",
                         worst.rhat, std::min(worst.bulk_ess, worst.tail_ess));
}

std::string KcalHeader(const EnergyUnit& unit) {
  return unit.temperature_kelvin ? ",mean_kcal_per_mol,q05_kcal_per_mol,q95_kcal_per_mol" : "";
}

std::string KcalCells(const Estimate& energy_kt, const EnergyUnit& unit) {
  if (!unit.temperature_kelvin) return "";
  return absl::StrFormat(",%.6f,%.6f,%.6f", unit.per_kt * std::max(0.0, energy_kt.mean),
                         unit.per_kt * energy_kt.q05, unit.per_kt * energy_kt.q95);
}

void WriteResults(const Sample& sample, const NodeSpacing& spacing, const Checks& checks,
                  int64_t particles, int64_t particles_left_out, const EnergyUnit& unit,
                  const Handover& handover, TaskContext& context) {
  const Landscape landscape = DescribeLandscape(sample.profiles, particles, spacing);
  context.Result("profile.csv", Blob(ProfileCsv(sample, landscape, unit)));
  context.Result("spline.csv", Blob(SplineCsv(SplineCurves(landscape))));
  context.Result("draws.npy", Blob(DrawsNpy(sample.profiles, {sample.profiles.quantities})));

  context.Result("checks.csv", Blob(ChecksCsv(landscape, checks)));

  std::vector<std::string> warnings = Warnings(sample, landscape, checks, particles);
  // The likelihood stage has already put its own on the terminal.
  const size_t own_warnings = warnings.size();
  warnings.insert(warnings.begin(), handover.doubts.begin(), handover.doubts.end());
  std::vector<report::Section> sections = {
      ProfileSection(sample, landscape, particles, unit, handover.model_names, warnings),
      ChecksSection(landscape, checks, unit), ConvergenceSection(sample, landscape)};
  sections.insert(sections.end(), handover.sections.begin(), handover.sections.end());
  const std::string subtitle =
      absl::StrFormat("%d particles along a path of %d models", particles, landscape.nodes.size());
  context.Result("report.html", Blob(RenderHtml("thaw: free-energy profile", subtitle, sections)));

  const Json likelihood = Json::parse(handover.summary_json);
  if (!likelihood.empty()) context.Summarize("likelihood", likelihood);
  context.Summarize("profile", ProfileSummary(landscape, particles, particles_left_out));
  context.Summarize("checks", ChecksSummary(spacing, checks));
  context.Summarize("sampling", SamplingSummary(sample, unit));
  for (const std::string& warning : std::span(warnings).last(own_warnings)) context.Warn(warning);
  Conclude(sample, landscape, unit, context);
}

}  // namespace thaw::sampling
