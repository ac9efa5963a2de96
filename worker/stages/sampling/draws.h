#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

namespace thaw::sampling {

// Draws of several quantities from chains of equal length.
struct Draws {
  int quantities = 0;
  std::vector<std::vector<double>> chains;  // Each is draws × quantities.

  int length() const { return chains[0].size() / quantities; }
  int total() const { return length() * chains.size(); }

  // Counts through the chains in turn.
  std::span<const double> operator[](int draw) const {
    return std::span(chains[draw / length()]).subspan(draw % length() * quantities, quantities);
  }

  // One quantity: chains × draws.
  std::vector<double> Column(int quantity) const {
    std::vector<double> column;
    column.reserve(total());
    for (const std::vector<double>& chain : chains) {
      for (size_t i = quantity; i < chain.size(); i += quantities) column.push_back(chain[i]);
    }
    return column;
  }

  // Subtracts one constant from every value, so that the lowest quantity has a mean of zero.
  void ZeroLowestMean() {
    std::vector<double> sums(quantities);
    for (const std::vector<double>& chain : chains) {
      for (size_t i = 0; i < chain.size(); ++i) sums[i % quantities] += chain[i];
    }
    const double lowest = std::ranges::min(sums) / total();
    for (std::vector<double>& chain : chains) {
      for (double& value : chain) value -= lowest;
    }
  }
};

}  // namespace thaw::sampling
