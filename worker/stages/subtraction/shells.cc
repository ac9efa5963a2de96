#include "worker/stages/subtraction/shells.h"

#include <algorithm>
#include <cmath>
#include <complex>

#include "worker/physics/plane_formulas.h"

namespace thaw::subtraction {
namespace {

constexpr int kStepsPerKnot = kKnotAngstrom / kTableStepAngstrom;
constexpr int kReachSteps = kReachAngstrom / kTableStepAngstrom;

float SplineTransform(float frequency) {
  const float angle = kPi * kKnotAngstrom * frequency;
  const float sinc = std::sin(angle) / angle;
  return kKnotAngstrom * sinc * sinc * sinc * sinc;
}

// The chords through layer `layer`, which is one step thick, at each step from the centre.
const std::vector<float>& Chords(int layer) {
  thread_local std::vector<std::vector<float>> layers;
  while (std::ssize(layers) <= layer) {
    const double outer = layers.size() + 0.5, inner = std::max(0.0, outer - 1);
    std::vector<float>& chords = layers.emplace_back(layers.size() + 1);
    for (size_t i = 0; i < chords.size(); ++i) {
      chords[i] =
          2 * kTableStepAngstrom *
          (std::sqrt(outer * outer - i * i) - std::sqrt(std::max(0.0, inner * inner - i * i)));
    }
  }
  return layers[layer];
}

}  // namespace

std::vector<float> FilteredSpline(const Transfer& transfer) {
  constexpr double kStep = 1.0 / 4000;  // Per Å: fine enough for any CTF's oscillation.
  constexpr int kFrequencies = 1 / (kKnotAngstrom * kStep);
  std::vector<float> kernel(kReachSteps + 1);
  for (int j = 0; j < kFrequencies; ++j) {
    const double frequency = (j + 0.5) * kStep;
    const std::complex<double> turn = std::polar(1.0, 2 * kPi * frequency * kTableStepAngstrom);
    std::complex<double> wave = 2 * kStep * transfer(frequency) * SplineTransform(frequency);
    for (float& value : kernel) {
      value += wave.real();
      wave *= turn;
    }
  }
  for (int i = 0; i <= kReachSteps; ++i) kernel[i] *= Taper(i, 0.7F * kReachSteps, kReachSteps);
  return kernel;
}

const std::vector<float>& Shells::Project(int ring) {
  std::vector<float>& projection = shells_[ring];
  if (!projection.empty()) return projection;
  const int middle = ring * kStepsPerKnot;
  const auto kernel = [&](int steps) { return steps < kReachSteps ? kernel_[steps] : 0; };
  projection.resize(middle + kReachSteps);
  for (int layer = std::max(0, middle - kReachSteps); layer < middle + kReachSteps; ++layer) {
    const int r = std::max(1, layer);
    const float density = (kernel(std::abs(r - middle)) - kernel(r + middle)) * middle / r;
    const float* chords = Chords(layer).data();
    float* sum = projection.data();
#pragma omp simd
    for (int i = 0; i <= layer; ++i) sum[i] += density * chords[i];
  }
  return projection;
}

const Matrix& Shells::Projections(int ring) {
  Matrix& sphere = spheres_[ring];
  if (sphere.rows > 0) return sphere;
  sphere = Matrix::Zeros(kKnots, ring * kStepsPerKnot + kReachSteps + 1);
  const int last = sphere.columns - 1;
  constexpr int kFadeSteps = 20;
  for (int knot = 0; knot < kKnots; ++knot) {
    const int shell = ring + knot - kKnots / 2;
    if (shell <= 0) continue;
    const std::vector<float>& projection = Project(shell);
    std::copy_n(projection.begin(), std::min<int>(projection.size(), last), sphere.row(knot));
    for (int i = last - kFadeSteps; i < last; ++i) {
      sphere(knot, i) *= Taper(i, last - kFadeSteps, last);
    }
  }
  return sphere;
}

float SphereTransform(std::span<const float> profile, float radius, float frequency) {
  const float angle = 2 * kPi * frequency;
  const std::complex<float> turn = std::polar(1.0F, angle * kKnotAngstrom);
  std::complex<float> wave = std::polar(1.0F, angle * (radius + KnotPosition(0)));
  float sum = 0;
  for (int knot = 0; knot < kKnots; ++knot) {
    sum += profile[knot] * std::max(0.0F, radius + KnotPosition(knot)) * wave.imag();
    wave *= turn;
  }
  return 2 / frequency * sum * SplineTransform(frequency);
}

}  // namespace thaw::subtraction
