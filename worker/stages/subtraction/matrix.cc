#include "worker/stages/subtraction/matrix.h"

#include <Eigen/Cholesky>
#include <algorithm>

#include "worker/compute/gemm.h"
#include "worker/compute/symmetric.h"

namespace thaw::subtraction {
namespace {

Eigen::MatrixXd ToEigen(const Matrix& matrix) {
  return Eigen::Map<const Eigen::MatrixXf>(matrix.values.data(), matrix.columns, matrix.rows)
      .transpose()
      .cast<double>();
}

}  // namespace

Matrix Matrix::Transposed() const {
  Matrix result = Zeros(columns, rows);
  for (int i = 0; i < rows; ++i) {
    for (int j = 0; j < columns; ++j) result(j, i) = (*this)(i, j);
  }
  return result;
}

Matrix Matrix::Rows(int first, int count) const {
  return {count, columns, {row(first), row(first + count)}};
}

void Matrix::Add(const Matrix& other, float factor) {
#pragma omp simd
  for (size_t i = 0; i < values.size(); ++i) values[i] += factor * other.values[i];
}

void Matrix::Scale(float factor) {
#pragma omp simd
  for (size_t i = 0; i < values.size(); ++i) values[i] *= factor;
}

void Matrix::ScaleRows(std::span<const float> factors) {
  for (int i = 0; i < rows; ++i) {
    for (float& value : std::span(row(i), columns)) value *= factors[i];
  }
}

float Matrix::Trace() const {
  float sum = 0;
  for (int i = 0; i < rows; ++i) sum += (*this)(i, i);
  return sum;
}

Matrix operator*(const Matrix& left, const Matrix& right) {
  Matrix product = Matrix::Zeros(left.rows, right.columns);
  if (!product.values.empty() && left.columns > 0) {
    Multiply(left.rows, right.columns, left.columns, left.values.data(), right.values.data(),
             product.values.data());
  }
  return product;
}

Matrix Gram(const Matrix& rows, std::span<const float> weights) {
  Matrix weighted = rows;
  weighted.ScaleRows(weights);
  return rows.Transposed() * weighted;
}

Matrix Kronecker(const Matrix& left, const Matrix& right) {
  Matrix result = Matrix::Zeros(left.rows * right.rows, left.columns * right.columns);
  for (int i = 0; i < result.rows; ++i) {
    const float* from = right.row(i % right.rows);
    for (int j = 0; j < left.columns; ++j) {
      const float factor = left(i / right.rows, j);
      float* to = result.row(i) + j * right.columns;
#pragma omp simd
      for (int k = 0; k < right.columns; ++k) to[k] = factor * from[k];
    }
  }
  return result;
}

Matrix Solve(const Matrix& system, const Matrix& right) {
  Matrix result = Matrix::Zeros(right.rows, right.columns);
  const Eigen::LLT<Eigen::MatrixXd> factors(ToEigen(system));
  if (factors.info() != Eigen::Success) return result;
  const Eigen::MatrixXd solution = factors.solve(ToEigen(right));
  if (!solution.allFinite()) return result;
  for (int i = 0; i < result.rows; ++i) {
    for (int j = 0; j < result.columns; ++j) result(i, j) = solution(i, j);
  }
  return result;
}

Eigensystem Decompose(const Matrix& symmetric) {
  const int size = symmetric.rows;
  const EigenSystem exact =
      EigenSystemOf(std::vector<double>(symmetric.values.begin(), symmetric.values.end()));
  Eigensystem system{{exact.values.begin(), exact.values.end()}, Matrix::Zeros(size, size)};
  for (int i = 0; i < size; ++i) std::ranges::copy(exact.vectors[i], system.vectors.row(i));
  return system;
}

}  // namespace thaw::subtraction
