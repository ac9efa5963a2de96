#include "worker/imaging/model_density.h"

#include <cmath>
#include <complex>
#include <random>

#include "gtest/gtest.h"
#include "worker/physics/host_device.h"

namespace thaw {
namespace {

using Frequency = std::array<double, 3>;

std::complex<double> TransformOf(const ScattererModel& model, const Frequency& k) {
  std::complex<double> sum = 0;
  for (const auto& [r, weight, shape] : model.scatterers) {
    sum += weight * model.shapes[shape].transform(std::hypot(k[0], k[1], k[2])) *
           std::polar(1.0, -2 * kPi * (k[0] * r[0] + k[1] * r[1] + k[2] * r[2]));
  }
  return sum;
}

std::complex<double> TransformOf(const Volume& volume, const Frequency& k) {
  std::array<std::vector<std::complex<double>>, 3> waves;
  const int centre = volume.size / 2;
  for (int axis = 0; axis < 3; ++axis) {
    for (int i = 0; i < volume.size; ++i) {
      waves[axis].push_back(std::polar(volume.voxel_angstrom,
                                       -2 * kPi * k[axis] * (i - centre) * volume.voxel_angstrom));
    }
  }
  std::complex<double> sum = 0;
  const float* value = volume.values.data();
  for (const auto z : waves[2]) {
    for (const auto y : waves[1]) {
      std::complex<double> row = 0;
      for (const auto x : waves[0]) row += static_cast<double>(*value++) * x;
      sum += row * y * z;
    }
  }
  return sum;
}

// Frequencies lie between the grid's own, where a box cut too tight would show.
TEST(ModelDensity, HasTheAnalyticTransformThroughoutTheBand) {
  std::mt19937 random(1);
  std::uniform_real_distribution<float> uniform(-1, 1);
  ScattererModel model;
  for (int i = 0; i < 12; ++i) model.shapes.push_back(SphereShape(0.3 * i));
  for (int i = 0; i < 300; ++i) {
    model.scatterers.push_back(
        {{30 * uniform(random), 20 * uniform(random), 10 + 15 * uniform(random)},
         1.5F + uniform(random),
         i % 12});
  }
  for (const double resolution : {2.5, 4.4, 10.0}) {
    const Volume volume = ModelDensity(model, resolution);
    EXPECT_LT(volume.size, 67 / volume.voxel_angstrom + 24);
    for (const double share : {0.0, 0.3, 0.7, 0.9, 1.0}) {
      double error = 0;
      double power = 0;
      for (int i = 0; i < 20; ++i) {
        Frequency k = {uniform(random), uniform(random), uniform(random)};
        if (i == 0) k = {1, 0, 0};  // Aliases are nearest along an axis.
        const double length = std::hypot(k[0], k[1], k[2]);
        for (double& component : k) component *= share / resolution / length;
        error += std::norm(TransformOf(volume, k) - TransformOf(model, k));
        power += std::norm(TransformOf(model, k));
      }
      EXPECT_LT(std::sqrt(error / power), share <= 0.7 ? 3e-3 : 1e-2)
          << resolution << " A, at " << share;
    }
  }
}

TEST(ModelDensity, ALargeSphereIsUniformInsideAndEmptyOutside) {
  const Volume volume = ModelDensity({{{.weight = 1000}}, {SphereShape(12)}}, 2);
  const auto at = [&](double x) {
    const int centre = volume.size / 2;
    return volume.values[(centre * volume.size + centre) * volume.size + centre +
                         std::lround(x / volume.voxel_angstrom)];
  };
  const double density = 1000 / (4 * kPi / 3 * 12 * 12 * 12);
  EXPECT_NEAR(at(6) / density, 1, 0.03);
  EXPECT_NEAR(at(12) / density, 0.5, 0.03);
  EXPECT_NEAR(at(-17) / density, 0, 0.01);
}

}  // namespace
}  // namespace thaw
