#pragma once

// Small symmetric matrices, stored whole.

#include <span>
#include <vector>

namespace thaw {

struct EigenSystem {
  std::vector<double> values;                // The largest first.
  std::vector<std::vector<double>> vectors;  // Each with its largest entry positive.
};

EigenSystem EigenSystemOf(std::span<const double> matrix);

// Eigenvalues count as at least 1e-12 of the largest, which must be positive.
std::vector<double> Inverse(const EigenSystem& system);

}  // namespace thaw
