#pragma once

// Paths grouped by the states that they join, and what their domains do on the way.

#include <optional>
#include <string>
#include <vector>

#include "worker/io/landscape_index.h"
#include "worker/stages/domains/states.h"
#include "worker/stages/domains/turned_average.h"

namespace thaw::domains {

// A path, running from its end with fewer domains up.
struct Course {
  int path = 0;  // In the index.
  bool representative = true;
  std::vector<int> maps;        // Of its frames.
  std::vector<double> weights;  // Each frame's 1 / δ.
  double closing = 0;   // The most that a domain which is up at both ends comes down, as a share.
  int closed_map = -1;  // If it passes through all-down: its frame that is nearest to the baseline.
};

struct Route {
  const Course& densest() const { return courses.front(); }
  // The number of representative paths, and of those among them that pass through all-down.
  std::pair<int, int> Tally() const;

  std::string from, to;         // Such as "one up (RBD-A)".
  std::vector<Course> courses;  // By falling representativity.
  // By domain and frame: the weighted mean distance from the baseline, over the representative
  // paths, or over all if there are none.
  std::vector<std::vector<double>> mean_angstrom;
  bool checked = false;
  std::optional<TurnedAverageCheck> check;
};

// The frames are the maps from `first_frame` on, path after path.
std::vector<Route> FindRoutes(const io::LandscapeIndex& index, int first_frame,
                              const States& states, const std::vector<std::string>& domain_names);

// One sentence on whether it passes through all-down.
std::string Verdict(const Route& route, const io::LandscapeIndex& index);

}  // namespace thaw::domains
