#pragma once

// Small dense matrices, with Eigen kept to one file.

#include <vector>

namespace thaw::subspace {

struct Matrix {
  Matrix(int rows, int columns) : rows(rows), columns(columns), values(rows * columns) {}
  Matrix(int rows, int columns, std::vector<double> values)
      : rows(rows), columns(columns), values(std::move(values)) {}
  static Matrix Identity(int size);

  double& operator()(int row, int column) { return values[row * columns + column]; }
  double operator()(int row, int column) const { return values[row * columns + column]; }
  Matrix Transposed() const;

  int rows, columns;
  std::vector<double> values;
};

Matrix operator*(const Matrix& a, const Matrix& b);

// Inverts the leading block of a positive definite matrix in place, and returns its determinant.
// For one particle's sizes, plain Gauss-Jordan elimination beats a library's factorisation.
template <int kRoom>
double Invert(double (&matrix)[kRoom][kRoom], int size) {
  double determinant = 1;
  for (int pivot = 0; pivot < size; ++pivot) {
    double* own = matrix[pivot];
    determinant *= own[pivot];
    const double inverse = 1 / own[pivot];
    own[pivot] = 1;
    for (int j = 0; j < size; ++j) own[j] *= inverse;
    for (int i = 0; i < size; ++i) {
      if (i == pivot) continue;
      double* row = matrix[i];
      const double factor = row[pivot];
      row[pivot] = 0;
#pragma omp simd
      for (int j = 0; j < size; ++j) row[j] -= factor * own[j];
    }
  }
  return determinant;
}

// The lower triangular L with L·Lᵀ equal to a positive semi-definite matrix, and its inverse.
struct Root {
  Matrix lower, inverse;
};
Root Cholesky(const Matrix& matrix);

// Of a square matrix, which equals left · diag(values) · rightᵀ. The largest comes first.
struct SingularVectors {
  Matrix left, right;
  std::vector<double> values;
};
SingularVectors Svd(const Matrix& matrix);

}  // namespace thaw::subspace
