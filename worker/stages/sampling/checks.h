#pragma once

// Whether a profile is to be believed. With many particles its interval is tiny, and says nothing
// of systematic errors; but those seldom strike all parts of the data alike.

#include <span>
#include <string>
#include <vector>

#include "worker/io/report/handover.h"
#include "worker/stages/sampling/landscape.h"
#include "worker/stages/sampling/sampler.h"

namespace thaw::sampling {

// The profiles of the parts of one split.
struct Comparison {
  struct Part {
    std::string name;
    std::vector<double> mean_kt, variance_kt2;  // Of G, on the whole profile's zero.
  };

  bool disagrees() const;

  std::string name;
  std::vector<Part> parts;
  // Population-weighted deviations between the parts: as found, and as chance would give at most.
  double found_kt = 0, chance_kt = 0;
};

struct Checks {
  std::vector<Comparison> comparisons;
  // The rest are by node. The deviation between parts that chance does not explain:
  std::vector<double> spread_kt;
  // The length of path over which the data are in effect averaged to give G there:
  std::vector<double> resolution;
  std::vector<bool> set_by_prior;
};

// `sample` holds G, and came from `logs`. Fails only if cancelled.
absl::StatusOr<Checks> CheckProfile(std::span<const double> logs, const NodeSpacing& spacing,
                                    const Sample& sample, const Handover& handover, uint64_t seed,
                                    const Progress& progress);

}  // namespace thaw::sampling
