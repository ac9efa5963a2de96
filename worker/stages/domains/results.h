#pragma once

#include <string>
#include <vector>

#include "worker/io/report/report.h"
#include "worker/stages/domains/routes.h"

namespace thaw::domains {

struct Analysis {
  // Whether the route joins two states that both have a domain up, and so has a verdict.
  bool IsBetweenOpenStates(const Route& route) const {
    return route.from != route.to && states.UpCount(route.densest().maps.front()) > 0;
  }

  std::vector<std::string> domain_names;
  MapList maps;
  io::LandscapeIndex index;
  States states;
  std::vector<Route> routes;
  int pseudo_symmetry = 0;
};

// Everything but the masks: tables, arrays, the report, the summary and the headline findings.
void WriteResults(const Analysis& analysis, TaskContext& context);

std::vector<report::Section> ReportSections(const Analysis& analysis,
                                            const std::vector<std::string>& warnings);

}  // namespace thaw::domains
