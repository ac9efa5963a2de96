#pragma once

// How far two methods put the same particles in the same order. A method's axes, sense and scale
// are its own, so coordinates are compared by rank, and each with the best sum of the other's.

#include <array>
#include <string>
#include <vector>

namespace thaw::compare {

using Column = std::vector<double>;  // By particle.

struct Method {
  std::string name;
  std::vector<Column> coordinates;
};

// From 0 to 1. Equal values share their mean rank.
Column Ranks(const Column& values);

struct Match {
  static constexpr int kParts = 5;
  // Two ranks agree if they are no further apart.
  static constexpr double kNear = 0.15;

  double correlation = 0;          // Spearman's, with the best sum, less what chance gives.
  int closest = 0;                 // The other's coordinate that does best alone,
  double closest_correlation = 0;  // and its correlation, with its sign.
  Column ranks;                    // Of the best sum.
  // The share of the particles that agree, in each fifth of the two ranks' mean.
  std::array<double, kParts> agreeing{};
};

// All are ranks.
Match MatchOf(const Column& own, const std::vector<Column>& others);

}  // namespace thaw::compare
