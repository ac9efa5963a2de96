#include "worker/stages/subspace/algebra.h"

#include <Eigen/Cholesky>
#include <Eigen/SVD>

namespace thaw::subspace {
namespace {

using Dense = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Dense ToDense(const Matrix& matrix) {
  return Eigen::Map<const Dense>(matrix.values.data(), matrix.rows, matrix.columns);
}

Matrix FromDense(const Dense& dense) {
  return Matrix(dense.rows(), dense.cols(), {dense.data(), dense.data() + dense.size()});
}

}  // namespace

Matrix Matrix::Identity(int size) { return FromDense(Dense::Identity(size, size)); }

Matrix Matrix::Transposed() const { return FromDense(ToDense(*this).transpose()); }

Matrix operator*(const Matrix& a, const Matrix& b) {
  return FromDense(ToDense(a).lazyProduct(ToDense(b)));
}

Root Cholesky(const Matrix& matrix) {
  Dense dense = ToDense(matrix);
  dense.diagonal() = dense.diagonal().array() * (1 + 1e-6) + 1e-20;
  const Eigen::LLT<Dense> factors(dense);
  const Dense identity = Dense::Identity(matrix.rows, matrix.rows);
  return {FromDense(factors.matrixL()), FromDense(factors.matrixL().solve(identity))};
}

SingularVectors Svd(const Matrix& matrix) {
  const Eigen::JacobiSVD<Dense, Eigen::NoQRPreconditioner> svd(
      ToDense(matrix), Eigen::ComputeFullU | Eigen::ComputeFullV);
  const auto& values = svd.singularValues();
  return {FromDense(svd.matrixU()), FromDense(svd.matrixV()), {values.begin(), values.end()}};
}

}  // namespace thaw::subspace
