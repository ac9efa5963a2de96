#include "worker/compute/symmetric.h"

#include <Eigen/Eigenvalues>
#include <algorithm>
#include <cmath>

namespace thaw {

EigenSystem EigenSystemOf(std::span<const double> matrix) {
  const int size = std::lround(std::sqrt(matrix.size()));
  const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver(
      Eigen::Map<const Eigen::MatrixXd>(matrix.data(), size, size));
  EigenSystem system;
  for (int k = size - 1; k >= 0; --k) {
    system.values.push_back(solver.eigenvalues()[k]);
    const double* column = solver.eigenvectors().col(k).data();
    std::vector<double>& vector = system.vectors.emplace_back(column, column + size);
    if (std::ranges::max(vector) >= -std::ranges::min(vector)) continue;
    for (double& entry : vector) entry = -entry;
  }
  return system;
}

std::vector<double> Inverse(const EigenSystem& system) {
  const size_t size = system.values.size();
  std::vector<double> inverse(size * size);
  for (size_t k = 0; k < size; ++k) {
    const std::vector<double>& vector = system.vectors[k];
    const double factor = 1 / std::max(system.values[k], 1e-12 * system.values[0]);
    for (size_t i = 0; i < size; ++i) {
      for (size_t j = 0; j < size; ++j) inverse[i * size + j] += factor * vector[i] * vector[j];
    }
  }
  return inverse;
}

}  // namespace thaw
