#include "worker/stages/domains/results.h"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "worker/io/csv.h"
#include "worker/io/npy.h"

namespace thaw::domains {
namespace {

using Json = nlohmann::ordered_json;
using io::CsvText;

// Repeats that differ by this many radii of gyration have put the domain in different places.
constexpr double kUnstableRadii = 0.25;
constexpr double kUnalignedShare = 0.25;  // Of the reference, missing from a map that is whole.
constexpr int kNamesInWarning = 5;

// NAME.npy has the root sum of squares over the domains; several also get NAME/DOMAIN.npy.
void WriteMatrices(const Analysis& analysis, const std::string& name,
                   absl::FunctionRef<double(int domain, int first, int second)> value,
                   TaskContext& context) {
  const int maps = analysis.maps.compared;
  std::vector<double> all(maps * maps);
  std::vector<double> one(all.size());
  for (size_t domain = 0; domain < analysis.domain_names.size(); ++domain) {
    for (size_t i = 0; i < one.size(); ++i) {
      one[i] = value(domain, i / maps, i % maps);
      all[i] = std::hypot(all[i], one[i]);
    }
    if (analysis.domain_names.size() == 1) continue;
    context.Result(absl::StrCat(name, "/", analysis.domain_names[domain], ".npy"),
                   Blob(io::EncodeNpy(one, {maps, maps})));
  }
  context.Result(name + ".npy", Blob(io::EncodeNpy(all, {maps, maps})));
}

std::string DomainHeader(const Analysis& analysis) {
  std::string header;
  for (const std::string& name : analysis.domain_names) {
    for (const char* column : {"_state", "_distance", "_noise_floor", "_mass_share"}) {
      absl::StrAppend(&header, ",", CsvText(name + column));
    }
  }
  return header + ",state,damage\n";
}

std::string DomainCells(const States& states, int map) {
  std::string cells;
  for (size_t domain = 0; domain < states.domains.size(); ++domain) {
    absl::StrAppendFormat(&cells, ",%s,%.4f,%.4f,%.5f", states.StateName(map, domain),
                          states.Distance(domain, states.baseline, map),
                          states.NoiseFloor(domain, states.baseline, map),
                          states.measures[map].domains[domain].mass_share);
  }
  return absl::StrCat(cells, ",", states.CombinedName(map), ",", CsvText(states.damage[map]), "\n");
}

std::string StatesCsv(const Analysis& analysis) {
  std::string csv = "map,level,missing,extra" + DomainHeader(analysis);
  for (int map = 0; map < analysis.maps.compared; ++map) {
    const Measure& measure = analysis.states.measures[map];
    absl::StrAppendFormat(&csv, "%s,%.6g,%.4f,%.4f%s", CsvText(analysis.maps.entries[map].name),
                          measure.level, measure.missing, measure.extra,
                          DomainCells(analysis.states, map));
  }
  return csv;
}

std::string PathsCsv(const Analysis& analysis) {
  std::string csv = "path,representative,frame" + DomainHeader(analysis);
  int map = analysis.maps.compared;
  for (const io::LandscapeIndex::Path& path : analysis.index.paths) {
    for (const io::LandscapeIndex::Frame& frame : path.frames) {
      absl::StrAppendFormat(&csv, "%s,%d,%d%s", CsvText(path.name), path.representative,
                            frame.frame, DomainCells(analysis.states, map++));
    }
  }
  return csv;
}

std::string CurvesCsv(const Analysis& analysis) {
  std::string csv = "from,to,frame";
  for (const std::string& name : analysis.domain_names) csv += "," + CsvText(name + "_distance");
  for (const Route& route : analysis.routes) {
    for (size_t frame = 0; frame < route.densest().maps.size(); ++frame) {
      absl::StrAppend(&csv, "\n", CsvText(route.from), ",", CsvText(route.to), ",",
                      analysis.index.paths[0].frames[frame].frame);
      for (const std::vector<double>& curve : route.mean_angstrom) {
        absl::StrAppendFormat(&csv, ",%.4f", curve[frame]);
      }
    }
  }
  return csv + "\n";
}

Json RouteSummary(const Analysis& analysis, const Route& route) {
  Json summary = {{"from", route.from},
                  {"to", route.to},
                  {"densest_path", analysis.index.paths[route.densest().path].name},
                  {"passes_through_all_down", route.densest().closed_map >= 0},
                  {"largest_closing", route.densest().closing},
                  {"paths", route.courses.size()},
                  {"representative_paths", route.Tally().first},
                  {"representative_paths_through_all_down", route.Tally().second}};
  if (route.check) {
    summary["turned_average"] = {{"ruled_out", route.check->rules_out_average()},
                                 {"raised_share", route.check->raised_share},
                                 {"symmetry", route.check->symmetry},
                                 {"average_correlation", route.check->average_correlation},
                                 {"closed_correlation", route.check->closed_correlation}};
  }
  return summary;
}

Json Summary(const Analysis& analysis) {
  const States& states = analysis.states;
  Json summary = {{"baseline", analysis.maps.entries[states.baseline].name}};
  for (int map = 0; map < analysis.maps.compared; ++map) {
    summary["maps"].push_back({{"name", analysis.maps.entries[map].name},
                               {"state", states.CombinedName(map)},
                               {"damaged", !states.damage[map].empty()}});
  }
  for (size_t domain = 0; domain < states.domains.size(); ++domain) {
    const DomainStates& found = states.domains[domain];
    Json tree = Json::array();
    for (const Merge& merge : found.tree) {
      tree.push_back({merge.first, merge.second, merge.height, merge.size});
    }
    summary["domains"].push_back({{"name", analysis.domain_names[domain]},
                                  {"states", found.count},
                                  {"noise_floor_angstrom", found.noise_angstrom},
                                  {"least_distance_angstrom", found.least_angstrom},
                                  {"tree", tree}});
  }
  for (const Route& route : analysis.routes) {
    summary["routes"].push_back(RouteSummary(analysis, route));
  }
  return summary;
}

std::vector<std::string> Warnings(const Analysis& analysis) {
  std::vector<std::string> damaged;
  std::vector<std::string> unstable;
  std::vector<std::string> unaligned;
  for (size_t map = 0; map < analysis.maps.entries.size(); ++map) {
    const std::string& name = analysis.maps.entries[map].name;
    const std::string& damage = analysis.states.damage[map];
    if (!damage.empty()) {
      damaged.push_back(absl::StrCat(name, " (", damage, ")"));
    } else if (analysis.states.measures[map].missing > kUnalignedShare) {
      unaligned.push_back(name);
    } else if (std::ranges::any_of(analysis.states.measures[map].domains, [](const auto& domain) {
                 return domain.noise_angstrom > kUnstableRadii * domain.radius_angstrom;
               })) {
      unstable.push_back(name);
    }
  }
  std::vector<std::string> warnings;
  const auto warn = [&](const char* start, std::vector<std::string> names) {
    const int more = std::ssize(names) - kNamesInWarning;
    if (more > 0) {
      names.resize(kNamesInWarning);
      names.push_back(absl::StrCat("and ", more, " more"));
    }
    if (!names.empty()) warnings.push_back(start + absl::StrJoin(names, ", "));
  };
  warn("Damaged, and so given no state: ", damaged);
  warn("Much has moved outside the domains, so check the alignment of ", unaligned);
  warn("Repeats disagree on where a domain is, so look at the masks of ", unstable);
  return warnings;
}

void Conclude(const Analysis& analysis, TaskContext& context) {
  const States& states = analysis.states;
  for (size_t domain = 0; domain < states.domains.size(); ++domain) {
    const DomainStates& found = states.domains[domain];
    context.Conclude(absl::StrFormat(
        "%s has %s %.2f A; the noise floor is %.2f A", analysis.domain_names[domain],
        found.count == 1 ? "one state, within" : absl::StrCat(found.count, " states, apart by"),
        found.tree.empty() ? 0 : found.tree.back().height, found.noise_angstrom));
  }
  std::map<int, std::vector<int>> by_up_count;
  for (const int map : states.sound) by_up_count[states.UpCount(map)].push_back(map);
  std::vector<std::string> counts;
  counts.reserve(by_up_count.size());
  for (const auto& [up, maps] : by_up_count) {
    counts.push_back(absl::StrCat(states.CombinedName(maps[0]), ": ", maps.size()));
  }
  context.Conclude("Maps with " + absl::StrJoin(counts, "; "));
  for (const Route& route : analysis.routes) {
    if (analysis.IsBetweenOpenStates(route)) context.Conclude(Verdict(route, analysis.index));
  }
}

}  // namespace

void WriteResults(const Analysis& analysis, TaskContext& context) {
  const States& states = analysis.states;
  WriteMatrices(
      analysis, "distances",
      [&](int domain, int a, int b) {
        return states.domains[domain].distances[a * analysis.maps.compared + b];
      },
      context);
  WriteMatrices(
      analysis, "noise_floors",
      [&](int domain, int a, int b) { return states.NoiseFloor(domain, a, b); }, context);
  context.Result("states.csv", Blob(StatesCsv(analysis)));
  if (!analysis.routes.empty()) {
    context.Result("paths.csv", Blob(PathsCsv(analysis)));
    context.Result("mean_curves.csv", Blob(CurvesCsv(analysis)));
  }
  const std::vector<std::string> warnings = Warnings(analysis);
  const std::string subtitle = absl::StrCat(absl::StrJoin(analysis.domain_names, ", "), " in ",
                                            analysis.maps.entries.size(), " maps");
  context.Result("report.html", Blob(report::RenderHtml("thaw: domain motion", subtitle,
                                                        ReportSections(analysis, warnings))));
  context.Summarize("domains", Summary(analysis));
  for (const std::string& warning : warnings) context.Warn(warning);
  Conclude(analysis, context);
}

}  // namespace thaw::domains
