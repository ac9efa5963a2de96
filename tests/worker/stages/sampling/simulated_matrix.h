#pragma once

// Likelihood matrices whose true populations are known.

#include <cmath>
#include <numeric>
#include <random>
#include <vector>

namespace thaw::sampling {

template <typename Density>
std::vector<double> PopulationsOf(int nodes, const Density& density) {
  std::vector<double> populations(nodes);
  for (int m = 0; m < nodes; ++m) populations[m] = density(m / (nodes - 1.0));
  const double total = std::reduce(populations.begin(), populations.end());
  for (double& population : populations) population /= total;
  return populations;
}

inline double Peak(double s, double centre, double width) {
  return std::exp(-0.5 * std::pow((s - centre) / width, 2));
}

inline double TwoWells(double s) { return Peak(s, 0.3, 0.11) + Peak(s, 0.8, 0.15) / 3; }

// Each particle shows its s with a Gaussian error, whose size is log-uniform within a factor of 16
// above `least_blur`. The default gives about 0.6 nat a particle, like images of SNR 0.001 to 0.1.
// One seed gives the same errors on any number of nodes.
inline std::vector<double> SimulatedLogs(const std::vector<double>& populations, int particles,
                                         int seed, double least_blur = 0.042) {
  std::mt19937_64 random(seed);
  std::discrete_distribution<int> node(populations.begin(), populations.end());
  std::uniform_real_distribution<double> uniform;
  std::normal_distribution<double> normal;
  const double last = populations.size() - 1;
  std::vector<double> logs;
  for (int i = 0; i < particles; ++i) {
    const double blur = least_blur * std::pow(16, uniform(random));
    const double s = node(random) / last;
    const double seen = s + blur * normal(random);
    for (int m = 0; m <= last; ++m) logs.push_back(-0.5 * std::pow((seen - m / last) / blur, 2));
  }
  return logs;
}

// Rows that name their node with certainty.
inline std::vector<double> CertainLogs(const std::vector<int>& counts) {
  std::vector<double> logs;
  for (size_t node = 0; node < counts.size(); ++node) {
    for (size_t i = 0; i < counts[node] * counts.size(); ++i) {
      logs.push_back(i % counts.size() == node ? 0 : -INFINITY);
    }
  }
  return logs;
}

}  // namespace thaw::sampling
