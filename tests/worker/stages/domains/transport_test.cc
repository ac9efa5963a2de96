#include <algorithm>
#include <cmath>

#include "gtest/gtest.h"
#include "worker/compute/kmeans.h"
#include "worker/compute/sinkhorn.h"
#include "worker/compute/sliced_wasserstein.h"
#include "worker/stages/domains/measure.h"
#include "worker/stages/domains/tree.h"

namespace thaw::domains {
namespace {

PointSet RandomCloud(int size, int seed, const Vector3& centre, float width) {
  Random random(seed, 0);
  PointSet cloud(3, size);
  const auto normal = [&] { return static_cast<float>(random.Normal()); };
  for (int i = 0; i < size; ++i) {
    cloud.SetPosition(i, centre + Vector3{2 * normal(), normal(), normal()} * width);
    cloud.weights()[i] = random.Uniform(0.5, 1.5);
  }
  const double total = cloud.TotalWeight();
  for (int i = 0; i < size; ++i) cloud.weights()[i] /= total;
  return cloud;
}

// Cuturi's iteration on the whole kernel, in double precision.
std::vector<std::vector<double>> PlainPlan(const PointSet& from, const PointSet& to,
                                           const TransportTerms& terms) {
  std::vector plan(from.size(), std::vector<double>(to.size()));
  for (int i = 0; i < from.size(); ++i) {
    for (int j = 0; j < to.size(); ++j) {
      const Vector3 step = from.Position(i) - to.Position(j);
      plan[i][j] = std::exp(-double{Dot(step, step)} / terms.epsilon);
    }
  }
  const double kappa = 1 / (1 + double{terms.epsilon} / terms.rho);
  std::vector<double> u(from.size());
  std::vector<double> v(to.weights(), to.weights() + to.size());
  for (int iteration = 0; iteration < 2000; ++iteration) {
    std::vector<double> columns(to.size());
    for (int i = 0; i < from.size(); ++i) {
      double row = 0;
      for (int j = 0; j < to.size(); ++j) row += plan[i][j] * v[j];
      u[i] = from.weights()[i] * std::pow(row, -kappa);
      for (int j = 0; j < to.size(); ++j) columns[j] += plan[i][j] * u[i];
    }
    for (int j = 0; j < to.size(); ++j) v[j] = to.weights()[j] * std::pow(columns[j], -kappa);
  }
  for (int i = 0; i < from.size(); ++i) {
    for (int j = 0; j < to.size(); ++j) plan[i][j] *= u[i] * v[j];
  }
  return plan;
}

TEST(Sinkhorn, AgreesWithThePlainIteration) {
  const PointSet from = RandomCloud(71, 1, {}, 3);
  const PointSet to = RandomCloud(90, 2, {6, -3, 0}, 4);
  for (const TransportTerms terms :
       {TransportTerms{5}, TransportTerms{400}, TransportTerms{3, 20}}) {
    const std::vector<std::vector<double>> plan = PlainPlan(from, to, terms);
    Transport transport(to);
    ASSERT_TRUE(transport.Anneal(from, terms));
    const PointSet barycentres = transport.Barycentres();
    double error = 0;
    double total = 0;
    for (int i = 0; i < from.size(); ++i) {
      const AlignedVector<float> row = transport.Received(i, i + 1);
      double mass = 0;
      double moment = 0;
      for (int j = 0; j < to.size(); ++j) {
        error += std::abs(row[j] - plan[i][j]);
        mass += plan[i][j];
        moment += plan[i][j] * to.axis(0)[j];
      }
      total += mass;
      EXPECT_NEAR(barycentres.axis(0)[i], moment / mass, 0.01);
      EXPECT_GT(plan[i][transport.LikeliestTarget(i)], 0.999 * std::ranges::max(plan[i]));
    }
    EXPECT_LT(error / total, 5e-4) << terms.epsilon;
  }
}

TEST(Sinkhorn, FindsAShiftWhoseKernelUnderflows) {
  const PointSet from = RandomCloud(50, 1, {}, 3);
  Transport transport(from);
  ASSERT_TRUE(
      transport.Anneal(RandomCloud(50, 1, {40, 0, 0}, 3), {.epsilon = 0.2F, .tolerance = 1e-3F}));
  for (int i = 0; i < from.size(); ++i) EXPECT_EQ(transport.LikeliestTarget(i), i);
}

// By sorting both projections and walking along them.
double ExactSquaredDistance(const PointSet& first, const PointSet& second, const Vector3& along) {
  const auto sorted = [&](const PointSet& cloud) {
    std::vector<std::pair<double, double>> masses(cloud.size());
    for (int i = 0; i < cloud.size(); ++i) {
      masses[i] = {Dot(cloud.Position(i), along), cloud.weights()[i]};
    }
    std::ranges::sort(masses);
    return masses;
  };
  auto a = sorted(first);
  auto b = sorted(second);
  double sum = 0;
  for (size_t i = 0, j = 0; i < a.size() && j < b.size();) {
    const double moved = std::min(a[i].second, b[j].second);
    sum += moved * std::pow(a[i].first - b[j].first, 2);
    a[i].second -= moved;
    b[j].second -= moved;
    (a[i].second == 0 ? i : j) += 1;
  }
  return sum;
}

TEST(SlicedWasserstein, AgreesWithSorting) {
  const std::vector<Vector3> directions = EvenDirections();
  const PointSet first = RandomCloud(1501, 1, {100, 0, 0}, 3);
  const PointSet second = RandomCloud(777, 2, {101, 0, 0}, 5);
  double squared = 0;
  for (const Vector3& along : directions) {
    squared += ExactSquaredDistance(first, second, along) / directions.size();
  }
  EXPECT_NEAR(
      SlicedDistance(SlicedQuantiles(first, directions), SlicedQuantiles(second, directions)),
      std::sqrt(squared), 1e-3 * std::sqrt(squared));
}

TEST(SlicedWasserstein, ReadsAShiftOverRootThree) {
  const std::vector<Vector3> directions = EvenDirections();
  for (const int size : {1, 300}) {
    for (const Vector3& shift : {Vector3{3, 0, 0}, Vector3{0, 0, 3}, Vector3{1, -2, 2}}) {
      EXPECT_NEAR(SlicedDistance(SlicedQuantiles(RandomCloud(size, 1, {}, 4), directions),
                                 SlicedQuantiles(RandomCloud(size, 1, shift, 4), directions)),
                  std::sqrt(3), 1e-3);
    }
  }
}

TEST(Clouds, KeepTheMassAndItsSpread) {
  const PointSet voxels = RandomCloud(5000, 1, {5, 0, 0}, 4);
  const std::vector<Vector3> directions = EvenDirections();
  for (const auto cloud_of : {KMeansCloud, NetworkCloud}) {
    Random random(1, 1);
    const PointSet cloud = cloud_of(voxels, 400, random);
    EXPECT_NEAR(cloud.TotalWeight(), 1, 1e-5);
    EXPECT_LT(
        SlicedDistance(SlicedQuantiles(cloud, directions), SlicedQuantiles(voxels, directions)),
        0.6);
  }
}

// The expected rows are those of scipy.cluster.hierarchy.linkage(points, "average").
TEST(Upgma, AgreesWithSciPy) {
  const std::vector<double> points = {0, 1, 10, 4, 12.5, 30, 5.75};
  std::vector<double> distances;
  for (const double a : points) {
    for (const double b : points) distances.push_back(std::abs(a - b));
  }
  const std::vector<Merge> expected = {{0, 1, 1, 2},       {3, 6, 1.75, 2},
                                       {2, 4, 2.5, 2},     {7, 8, 4.375, 4},
                                       {9, 10, 8.5625, 6}, {5, 11, 24.45833333, 7}};
  const std::vector<Merge> merges = Upgma(distances, points.size());
  ASSERT_EQ(merges.size(), expected.size());
  for (size_t k = 0; k < merges.size(); ++k) {
    EXPECT_EQ(std::tuple(merges[k].first, merges[k].second, merges[k].size),
              std::tuple(expected[k].first, expected[k].second, expected[k].size));
    EXPECT_NEAR(merges[k].height, expected[k].height, 1e-6);
  }
  EXPECT_EQ(Cut(merges, 3), (std::vector{0, 0, 1, 0, 1, 2, 0}));
  EXPECT_EQ(Trace(merges).leaves, (std::vector{5, 2, 4, 0, 1, 3, 6}));
}

}  // namespace
}  // namespace thaw::domains
