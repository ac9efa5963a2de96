#include "worker/stages/merging/affine_step.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <vector>

namespace thaw::merging {
namespace {

constexpr double kLongestStepPixels = 1.5;
constexpr double kUnknownVariance = 1e6;

using Vector6 = Eigen::Matrix<double, 6, 1>;
using Matrix6 = Eigen::Matrix<double, 6, 6>;

struct Tile {
  float correlation = 0, x = 0, y = 0, xx = 0, xy = 0, yy = 0;
};

Tile SumTile(const Plane& first, const Plane& second, int left, int top, int side) {
  const int pitch = first.width;
  float correlation = 0, gx = 0, gy = 0, xx = 0, xy = 0, yy = 0;
  for (int y = top; y < top + side; ++y) {
    const float *a = first.row(y) + left, *b = second.row(y) + left;
#pragma omp simd reduction(+ : correlation, gx, gy, xx, xy, yy)
    for (int x = 0; x < side; ++x) {
      const float ax = a[x + 1] - a[x - 1], ay = a[x + pitch] - a[x - pitch];
      const float bx = b[x + 1] - b[x - 1], by = b[x + pitch] - b[x - pitch];
      correlation += a[x] * b[x];
      gx += a[x] * bx - b[x] * ax;
      gy += a[x] * by - b[x] * ay;
      // With one-sided differences this is the slope of the gradient above, at every frequency.
      xx += (a[x + 1] - a[x]) * (b[x + 1] - b[x]);
      yy += (a[x + pitch] - a[x]) * (b[x + pitch] - b[x]);
      xy += ax * by + ay * bx;
    }
  }
  return {correlation, gx / 4, gy / 4, xx, xy / 8, yy};
}

bool Covers(const AffineMap& map, const Extent& extent, double x, double y) {
  const double mapped_x = map.MapX(x, y), mapped_y = map.MapY(x, y);
  return mapped_x > 0 && mapped_x < extent.width && mapped_y > 0 && mapped_y < extent.height;
}

}  // namespace

AffineMap MapOf(const Displacement& displacement, const Extent& extent) {
  const auto [x, xu, xv, y, yu, yv] = displacement;
  const double half_width = extent.width / 2.0, half_height = extent.height / 2.0;
  return {1 + xu / half_width,  xv / half_height, yu / half_width,
          1 + yv / half_height, x - xu - xv,      y - yu - yv};
}

AffineStep StepToward(const Plane& reference, const Plane& warped, const AffineMap& map,
                      const Extent& extent) {
  const int side = std::min(extent.width, extent.height) < 200 ? 8 : 16;
  Matrix6 hessian = Matrix6::Zero(), geometry = Matrix6::Zero();
  Vector6 gradient = Vector6::Zero();
  std::vector<Vector6> gradients;
  double sum = 0, squares = 0, curvature = 0;
  for (int top = 2; top + side + 2 <= extent.height; top += side) {
    for (int left = 2; left + side + 2 <= extent.width; left += side) {
      if (!Covers(map, extent, left, top) || !Covers(map, extent, left + side, top + side))
        continue;
      const Tile tile = SumTile(reference, warped, left, top, side);
      const Eigen::Vector3d place(1, (2.0 * left + side - 1) / extent.width - 1,
                                  (2.0 * top + side - 1) / extent.height - 1);
      const Eigen::Matrix3d moments = place * place.transpose();
      gradients.emplace_back() << tile.x * place, tile.y * place;
      gradient += gradients.back();
      hessian.topLeftCorner<3, 3>() += tile.xx * moments;
      hessian.bottomLeftCorner<3, 3>() += tile.xy * moments;
      hessian.bottomRightCorner<3, 3>() += tile.yy * moments;
      geometry.topLeftCorner<3, 3>() += moments;
      sum += tile.correlation;
      squares += tile.correlation * static_cast<double>(tile.correlation);
      curvature += (tile.xx + tile.yy) / 2;
    }
  }
  AffineStep step;
  step.variance.fill(kUnknownVariance);
  const double tiles = gradients.size();
  if (tiles < 12 || curvature <= 0) return step;
  step.significance = sum / std::sqrt(std::max(squares - sum * sum / tiles, 1e-6 * squares));

  // A little of an even texture's Hessian keeps a noisy one positive.
  geometry.bottomRightCorner<3, 3>() = geometry.topLeftCorner<3, 3>();
  geometry *= curvature / tiles;
  Eigen::LLT<Matrix6> factors(0.9 * hessian + 0.1 * geometry);
  if (factors.info() != Eigen::Success) factors.compute(geometry);
  if (factors.info() != Eigen::Success) return step;
  const Vector6 solution = factors.solve(gradient);
  Vector6 variance = Vector6::Zero();
  for (const Vector6& part : gradients)
    variance += factors.solve(part - gradient / tiles).cwiseAbs2();
  const double share = std::min(1.0, kLongestStepPixels / solution.cwiseAbs().maxCoeff());
  for (int i = 0; i < 6; ++i) {
    step.displacement[i] = share * solution[i];
    step.variance[i] = variance[i];
  }
  return step;
}

}  // namespace thaw::merging
