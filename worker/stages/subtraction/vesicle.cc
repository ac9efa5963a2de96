#include "worker/stages/subtraction/vesicle.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <map>
#include <numeric>

#include "worker/physics/host_device.h"

namespace thaw::subtraction {
namespace {

std::vector<float> Series(float constant, std::span<const float> coefficients, int first_order,
                          int count) {
  thread_local std::map<int, Matrix> by_count;
  Matrix& waves = by_count[count];
  if (waves.rows == 0) waves = Harmonics(count).Transposed();
  std::vector<float> sum(count, constant);
  for (size_t j = 0; j < coefficients.size(); ++j) {
    const float coefficient = coefficients[j];
    if (coefficient == 0) continue;
    const float* wave = waves.row(2 * first_order - 1 + j);
#pragma omp simd
    for (int i = 0; i < count; ++i) sum[i] += coefficient * wave[i];
  }
  return sum;
}

}  // namespace

const Matrix& Harmonics(int count) {
  thread_local std::map<int, Matrix> tables;
  Matrix& table = tables[count];
  if (table.rows > 0) return table;
  table = Matrix::Zeros(count, 2 * kMaxOrder + 1);
  for (int i = 0; i < count; ++i) {
    const std::complex<double> turn = std::polar(1.0, 2 * kPi * i / count);
    std::complex<double> wave = 1;
    table(i, 0) = 1;
    for (int order = 1; order <= kMaxOrder; ++order) {
      wave *= turn;
      table(i, 2 * order - 1) = wave.real();
      table(i, 2 * order) = wave.imag();
    }
  }
  return table;
}

std::vector<float> Outline(const Vesicle& vesicle, int count) {
  return Series(vesicle.radius, vesicle.bulges, 2, count);
}

std::vector<float> Shading(const Vesicle& vesicle, int count) {
  return Series(0, vesicle.shading, 1, count);
}

float DistanceOutside(const Vesicle& vesicle, float x, float y) {
  const std::complex<float> offset(x - vesicle.x, y - vesicle.y);
  const float distance = std::sqrt(std::norm(offset));
  const std::complex<float> turn = offset / std::max(distance, 1e-6F);
  std::complex<float> wave = turn;
  float outline = vesicle.radius;
  for (size_t j = 0; j < vesicle.bulges.size(); j += 2) {
    wave *= turn;
    outline += vesicle.bulges[j] * wave.real() + vesicle.bulges[j + 1] * wave.imag();
  }
  return distance - outline;
}

Contact ContactOf(const Vesicle& first, const Vesicle& second, float distance) {
  constexpr int kPoints = 32;
  Contact contact;
  const float apart = std::hypot(first.x - second.x, first.y - second.y);
  if (apart > 1.4F * (first.radius + second.radius) + distance) return contact;
  const Matrix& harmonics = Harmonics(kPoints);
  const std::vector<float> outline = Outline(first, kPoints);
  for (int i = 0; i < kPoints; ++i) {
    const float outside = DistanceOutside(second, first.x + outline[i] * harmonics(i, 1),
                                          first.y + outline[i] * harmonics(i, 2));
    if (std::abs(outside) < distance) contact.near += 1.0F / kPoints;
    if (outside < 0) contact.inside += 1.0F / kPoints;
  }
  return contact;
}

float Distortion(const Vesicle& vesicle) {
  const auto& bulges = vesicle.bulges;
  return std::sqrt(std::inner_product(bulges.begin(), bulges.end(), bulges.begin(), 0.0F) / 2) /
         vesicle.radius;
}

}  // namespace thaw::subtraction
