#pragma once

// An ensemble has more structures than the particles can tell apart. Those that they cannot share
// one unknown, and keep their prior proportions.

#include <span>
#include <vector>

namespace thaw::many {

struct Groups {
  int size() const { return members.size(); }

  std::vector<std::vector<int>> members;  // Neighbours in this list tend to look alike.
  std::vector<double> prior_weights;
  std::vector<double> logs;  // Particles × groups, less any particle that no group can explain.
  std::vector<double> squared_distances;  // Between the groups' centres.
  bool too_coarse = false;                // The particles could tell more groups apart.
};

// Halves the widest group until there are `fewest`, and then any whose halves the particles can
// weigh against each other, up to `most`. `logs` is particles × structures. The weights sum to one,
// and a structure that has none joins no group.
Groups FormGroups(std::span<const double> logs, std::span<const double> weights, int fewest,
                  int most);

}  // namespace thaw::many
