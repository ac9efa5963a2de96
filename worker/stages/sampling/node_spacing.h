#pragma once

// Where the nodes lie along a path. A profile is a density along it, so a node's population is its
// width times exp(−G).

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

namespace thaw::sampling {

struct NodeSpacing {
  // Steps that all lie within this share of their mean count as even: measures of distance differ
  // from one another by as much.
  static constexpr double kEvenWithin = 0.15;

  // Even, unless there is a step from each node to the next and they plainly differ.
  explicit NodeSpacing(int nodes, std::span<const double> given = {}) : s(nodes), log_width(nodes) {
    std::vector<double> steps(nodes - 1, 1);
    const double mean = std::reduce(given.begin(), given.end()) / (nodes - 1);
    is_even = std::ssize(given) != nodes - 1 || std::ranges::none_of(given, [&](double step) {
                return std::abs(step - mean) > kEvenWithin * mean;
              });
    // Models that are the same still get some width.
    for (size_t i = 0; i < steps.size() && !is_even; ++i)
      steps[i] = std::max(given[i] / mean, 0.01);
    std::partial_sum(steps.begin(), steps.end(), s.begin() + 1);
    for (int m = 0; m < nodes; ++m) {
      s[m] /= s.back();
      // An end node also stands for half a step beyond the end.
      log_width[m] = std::log((steps[std::max(m - 1, 0)] + steps[std::min(m, nodes - 2)]) / 2);
    }
  }

  bool is_even = true;
  std::vector<double> s;          // From 0 to 1.
  std::vector<double> log_width;  // Over the mean step.
};

}  // namespace thaw::sampling
