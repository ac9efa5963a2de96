#pragma once

// The small dense algebra of the fits. It keeps Eigen in one translation unit.

#include <span>
#include <vector>

namespace thaw::subtraction {

// Row-major.
struct Matrix {
  static Matrix Zeros(int rows, int columns) {
    return {rows, columns, std::vector<float>(static_cast<size_t>(rows) * columns)};
  }

  float& operator()(int row, int column) { return values[row * columns + column]; }
  float operator()(int row, int column) const { return values[row * columns + column]; }
  float* row(int index) { return values.data() + index * columns; }
  const float* row(int index) const { return values.data() + index * columns; }

  Matrix Transposed() const;
  Matrix Rows(int first, int count) const;
  // The same values, `count` to a row.
  Matrix Reshaped(int new_rows, int count) const { return {new_rows, count, values}; }
  void Add(const Matrix& other, float factor = 1);
  void Scale(float factor);
  void ScaleRows(std::span<const float> factors);
  float Trace() const;

  int rows = 0, columns = 0;
  std::vector<float> values;
};

Matrix operator*(const Matrix& left, const Matrix& right);

// Σ weights[i] · row(i)ᵀ row(i).
Matrix Gram(const Matrix& rows, std::span<const float> weights);

Matrix Kronecker(const Matrix& left, const Matrix& right);

// Solves system · x = right for a symmetric positive definite system. Zeros if it is not.
Matrix Solve(const Matrix& system, const Matrix& right);

struct Eigensystem {
  std::vector<float> values;  // Descending.
  Matrix vectors;             // One in each row.
};
Eigensystem Decompose(const Matrix& symmetric);

}  // namespace thaw::subtraction
