#pragma once

#include <algorithm>
#include <span>

#include "worker/io/report/chart.h"

namespace thaw::report {

// Counts in even bins from `low` to `high`. The end bins take what lies beyond them.
inline Layer CountedBars(std::span<const double> values, double low, double high, int bins) {
  const double step = (high - low) / bins;
  Layer bars{.mark = Mark::kBars, .x = std::vector<double>(bins), .y = std::vector<double>(bins)};
  for (int bin = 0; bin < bins; ++bin) bars.x[bin] = low + (bin + 0.5) * step;
  for (const double value : values) {
    bars.y[std::clamp<double>((value - low) / step, 0, bins - 1)] += 1;
  }
  return bars;
}

}  // namespace thaw::report
