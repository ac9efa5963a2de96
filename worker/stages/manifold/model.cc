#include "worker/stages/manifold/model.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace thaw::manifold {
namespace {

constexpr double kEndShare = 0.01;
// Spread over all the nodes: so that a particle can land anywhere, and that the path keeps its
// shape where none has.
constexpr double kPriorFloor = 0.002, kFitFloor = 0.01;
constexpr double kFitRidge = 1e-5;

// A sine of so many half waves between −1 and 1, and its tangent beyond.
double Wave(double x, int halves) {
  const double inner = std::clamp(x, -1.0, 1.0), rate = halves * kPi / 2;
  return std::sin(rate * (inner + 1)) + rate * std::cos(rate * (inner + 1)) * (x - inner);
}

// The new value of a coordinate at each step along its axis.
std::vector<double> EvenScale(const Model& model, const Matrix& metric, int axis) {
  const Lattice& lattice = model.lattice;
  std::vector<double> shares(lattice.side()), speeds(lattice.side());
  for (int node = 0; node < lattice.nodes(); ++node) {
    const Features slope = lattice.Slope(lattice.At(node), axis);
    double square = 1e-12;
    for (int j = 0; j < metric.rows; ++j) {
      for (int k = 0; k < metric.rows; ++k) square += slope[j] * metric(j, k) * slope[k];
    }
    const double share = model.prior[node] + 1e-12;
    shares[lattice.Along(axis, node)] += share;
    speeds[lattice.Along(axis, node)] += share * std::sqrt(std::abs(square));
  }
  std::vector<double> lengths(lattice.side()), below(lattice.side(), shares[0] / 2);
  for (int i = 1; i < lattice.side(); ++i) {
    lengths[i] = lengths[i - 1] + speeds[i - 1] / shares[i - 1] + speeds[i] / shares[i];
    below[i] = below[i - 1] + (shares[i - 1] + shares[i]) / 2;
  }
  const auto length_at = [&](double share) {
    const int i = std::lower_bound(below.begin() + 1, below.end() - 1, share) - below.begin();
    return std::lerp(lengths[i - 1], lengths[i],
                     std::clamp((share - below[i - 1]) / (below[i] - below[i - 1]), 0.0, 1.0));
  };
  const double low = length_at(kEndShare), high = length_at(1 - kEndShare);
  for (double& length : lengths) length = (2 * length - low - high) / (high - low + 1e-30);
  return lengths;
}

// Adds a share to the nodes about a point, by a Gaussian of 0.7 steps.
void Deposit(const Lattice& lattice, const Point& point, double share, std::vector<double>& prior) {
  constexpr int kSpan = 5;
  std::array<std::array<double, kSpan>, 2> weights{{{1}, {1}}};
  std::array<int, 2> first{};
  for (int axis = 0; axis < lattice.dimensions; ++axis) {
    const double at =
        std::clamp((point[axis] + Lattice::kReach) / lattice.step(), 0.0, lattice.side() - 1.0);
    first[axis] = std::clamp<int>(std::lround(at) - kSpan / 2, 0, lattice.side() - kSpan);
    for (int i = 0; i < kSpan; ++i) weights[axis][i] = std::exp(-std::pow(first[axis] + i - at, 2));
    share /= std::reduce(weights[axis].begin(), weights[axis].end());
  }
  for (int j = 0; j < (lattice.dimensions == 2 ? kSpan : 1); ++j) {
    for (int i = 0; i < kSpan; ++i) {
      prior[(first[1] + j) * lattice.side() + first[0] + i] +=
          share * weights[0][i] * weights[1][j];
    }
  }
}

}  // namespace

Point Lattice::At(int node) const {
  Point point{};
  for (int axis = 0; axis < dimensions; ++axis) point[axis] = Along(axis, node) * step() - kReach;
  return point;
}

Features Lattice::FeaturesAt(const Point& point) const {
  const auto [t, u] = point;
  if (dimensions == 0) return {1};
  if (dimensions == 1) return {1, t, Wave(t, 1), Wave(t, 2), Wave(t, 3), Wave(t, 4), Wave(t, 5)};
  Features features = {1,          t,          Wave(t, 1), Wave(t, 2),     u,
                       Wave(u, 1), t * u,      Wave(t, 3), Wave(u, 2),     Wave(t, 4),
                       Wave(u, 3), Wave(t, 5), Wave(u, 4), Wave(t, 1) * u, t * Wave(u, 1)};
  std::fill(features.begin() + maps(), features.end(), 0);
  return features;
}

Features Lattice::Slope(const Point& point, int axis) const {
  constexpr double kStep = 1e-4;
  Point beyond = point;
  beyond[axis] += kStep;
  Features slope = FeaturesAt(beyond);
  const Features here = FeaturesAt(point);
  for (int j = 0; j < kMostMaps; ++j) slope[j] = (slope[j] - here[j]) / kStep;
  return slope;
}

Maps Mixed(const Maps& maps, const Matrix& mixing) {
  Maps mixed(mixing.columns);
#pragma omp parallel for
  for (int k = 0; k < mixing.columns; ++k) {
    mixed[k].resize(maps[0].size());
    float* to = reinterpret_cast<float*>(mixed[k].data());
    for (int j = 0; j < mixing.rows; ++j) {
      const float factor = mixing(j, k), *from = reinterpret_cast<const float*>(maps[j].data());
      if (factor == 0) continue;
#pragma omp simd
      for (size_t i = 0; i < 2 * maps[0].size(); ++i) to[i] += factor * from[i];
    }
  }
  return mixed;
}

Matrix Inverted(const Matrix& matrix) {
  const Matrix root = subspace::Cholesky(matrix).inverse;
  return root.Transposed() * root;
}

void Rescale(const Matrix& metric, int dimensions, Model& model) {
  const Lattice before = model.lattice, after{dimensions};
  std::array<std::vector<double>, 2> scales;
  for (int axis = 0; axis < dimensions; ++axis) scales[axis] = EvenScale(model, metric, axis);
  // The old features, by least squares on the new ones.
  Matrix normal(after.maps(), after.maps()), pull(before.maps(), after.maps());
  std::vector<double> prior(after.nodes(), kPriorFloor / after.nodes());
  for (int node = 0; node < before.nodes(); ++node) {
    Point point{};
    for (int axis = 0; axis < dimensions; ++axis)
      point[axis] = scales[axis][before.Along(axis, node)];
    Deposit(after, point, (1 - kPriorFloor) * model.prior[node], prior);
    const Features old = before.FeaturesAt(before.At(node)), fresh = after.FeaturesAt(point);
    const double weight = model.prior[node] + kFitFloor / before.nodes();
    for (int k = 0; k < after.maps(); ++k) {
      for (int j = 0; j < after.maps(); ++j) normal(j, k) += weight * fresh[j] * fresh[k];
      for (int j = 0; j < before.maps(); ++j) pull(j, k) += weight * old[j] * fresh[k];
    }
  }
  for (int j = 1; j < after.maps(); ++j) normal(j, j) += kFitRidge;
  const Matrix mixing = pull * Inverted(normal);
  for (Maps& maps : model.halves) maps = Mixed(maps, mixing);
  model.lattice = after;
  model.prior = std::move(prior);
}

}  // namespace thaw::manifold
