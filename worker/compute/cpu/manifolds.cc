#include "worker/compute/manifolds.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "worker/compute/gemm.h"
#include "worker/physics/flow_formulas.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/compute/cpu/manifolds.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "worker/compute/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace thaw::cpu::HWY_NAMESPACE {

// Here every vector is filled with zeros up to a multiple of kLanes.
HWY_INLINE float DotOf(const float* a, const float* b, int count) {
  const Floats d;
  Vector sum = Splat(0);
  for (int i = 0; i < count; i += kWidth)
    sum = hn::MulAdd(hn::Load(d, a + i), hn::Load(d, b + i), sum);
  return SumOf(sum);
}

// Four rows at a time, of which the matrix has a whole number.
HWY_INLINE void Apply(const float* matrix, const float* vector, int count, float* result) {
  constexpr int kRows = 4;
  const Floats d;
  for (int64_t row = 0; row < count; row += kRows) {
    Vector sums[kRows];
    THAW_UNROLL
    for (Vector& sum : sums) sum = Splat(0);
    for (int i = 0; i < count; i += kWidth) {
      const Vector values = hn::Load(d, vector + i);
      THAW_UNROLL
      for (int r = 0; r < kRows; ++r) {
        sums[r] = hn::MulAdd(hn::Load(d, matrix + (row + r) * count + i), values, sums[r]);
      }
    }
    THAW_UNROLL
    for (int r = 0; r < kRows; ++r) result[row + r] = SumOf(sums[r]);
  }
}

// Makes row `last` of the basis orthonormal to those before, and returns the length that it had
// left. Twice is enough (Kahan).
HWY_INLINE float Orthonormalise(float* basis, int64_t last, int count) {
  float* own = basis + last * count;
  for (int64_t j = 0; j < 2 * last; ++j) {
    const float* other = basis + j % last * count;
    const float along = DotOf(own, other, count);
#pragma omp simd
    for (int i = 0; i < count; ++i) own[i] -= along * other[i];
  }
  const float length = std::sqrt(DotOf(own, own, count));
  const float factor = length > Krylov::kLeastLength ? 1 / length : 0;
#pragma omp simd
  for (int i = 0; i < count; ++i) own[i] *= factor;
  return length;
}

void Diffuse(int count, const float* distances2, float bandwidth2, int steps, Krylov& krylov) {
  const Floats d;
  const int64_t pitch = (count + kLanes - 1) / kLanes * kLanes;
  AlignedVector<float> kernel(pitch * pitch), basis((steps + 2) * pitch);
  AlignedVector<float> scales(pitch), sums(pitch), scaled(pitch);
  for (int64_t row = 0; row < count; ++row) {
    float* own = &kernel[row * pitch];
    std::copy_n(distances2 + row * count, count, own);
    for (int i = 0; i < count; i += kWidth) {
      const Vector exponent = hn::Max(hn::Load(d, own + i) * Splat(-1 / bandwidth2), Splat(-30));
      hn::Store(hn::Exp(d, exponent), d, own + i);
    }
    std::fill(own + count, own + pitch, 0.0F);
  }
  // S = diag(scales) · W · diag(scales).
  std::fill_n(scaled.begin(), count, 1.0F);
  Apply(kernel.data(), scaled.data(), pitch, sums.data());
  for (int i = 0; i < count; ++i) scales[i] = 1 / sums[i];
  Apply(kernel.data(), scales.data(), pitch, sums.data());
  for (int i = 0; i < count; ++i) {
    basis[i] = std::sqrt(sums[i] * scales[i]);
    scales[i] /= basis[i];
    basis[pitch + i] = Krylov::Start(i);
  }
  Orthonormalise(basis.data(), 0, pitch);
  for (int step = 0; step < steps; ++step) {
    krylov.beside[step] = Orthonormalise(basis.data(), step + 1, pitch);
    float *own = &basis[(step + 1) * pitch], *next = own + pitch;
#pragma omp simd
    for (int i = 0; i < pitch; ++i) scaled[i] = own[i] * scales[i];
    Apply(kernel.data(), scaled.data(), pitch, next);
#pragma omp simd
    for (int i = 0; i < pitch; ++i) next[i] *= scales[i];
    krylov.diagonal[step] = DotOf(own, next, pitch);
  }
  for (int64_t row = 0; row <= steps; ++row) {
    std::copy_n(&basis[row * pitch], count, &krylov.vectors[row * count]);
  }
}

HWY_FLATTEN void SumFlows(int size, std::span<const float> frames, float smoothness, int steps,
                          float* total) {
  // All the steps move down the image together, each a row behind the last, to stay in cache.
  constexpr int kPixelsPerAdvance = 2048;
  const int pixels = size * size;
  // The odd length keeps the arrays out of each other's cache sets.
  const int64_t length = (pixels + 2 * size) / 1024 * 1024 + 1024 + 7 * kLanes;
  AlignedVector<float> room(9 * length);
  const auto array = [&](int number) { return &room[number * length + size]; };
  float *before = array(0), *after = array(1), *x = array(2), *y = array(3), *t = array(4);
  for (size_t first = 0; first < frames.size(); first += pixels) {
    std::swap(before, after);
    std::copy_n(&frames[first], pixels, after);
    if (first == 0) continue;
#pragma omp simd
    for (int i = 0; i < pixels; ++i) {
      const FlowConstraint constraint(before, after, i, size, smoothness);
      x[i] = constraint.x;
      y[i] = constraint.y;
      t[i] = constraint.t;
    }
    std::fill(array(5), &room.back(), 0.0F);
    for (int front = 0; front < pixels + steps * size; front += kPixelsPerAdvance) {
      for (int step = 0; step < steps; ++step) {
        const float *u = array(5 + step % 2), *v = array(7 + step % 2);
        float *next_u = array(6 - step % 2), *next_v = array(8 - step % 2);
        const float share = FlowStepShare(step);
        const int begin = std::max(0, front - step * size);
        const int end = std::min(pixels, front - step * size + kPixelsPerAdvance);
#pragma omp simd
        for (int i = begin; i < end; ++i) {
          StepFlow(u, v, x[i], y[i], t[i], share, i, size, next_u, next_v);
        }
      }
    }
    const float *u = array(5 + steps % 2), *v = array(7 + steps % 2);
#pragma omp simd
    for (int i = 0; i < pixels; ++i) {
      total[i] += u[i];
      total[pixels + i] += v[i];
    }
  }
}

}  // namespace thaw::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::cpu {
namespace {

HWY_EXPORT(Diffuse);
HWY_EXPORT(SumFlows);

class CpuManifolds : public Manifolds {
 public:
  absl::StatusOr<AlignedVector<float>> InnerProducts(int count, std::span<const float> left,
                                                     std::span<const float> right) const override {
    constexpr int64_t kTile = 16;
    const int64_t depth = left.size() / count;
    AlignedVector<float> turned(right.size()), products(int64_t{count} * count);
    for (int64_t first = 0; first < count; first += kTile) {
      const int64_t end = std::min<int64_t>(count, first + kTile);
      for (int64_t j = 0; j < depth; ++j) {
        for (int64_t i = first; i < end; ++i) turned[j * count + i] = right[i * depth + j];
      }
    }
    Multiply(count, count, depth, left.data(), turned.data(), products.data());
    return products;
  }

  absl::StatusOr<Krylov> Diffuse(int count, std::span<const float> distances2, float bandwidth2,
                                 int steps) const override {
    Krylov krylov{std::vector<float>((steps + 1) * count), std::vector<float>(steps),
                  std::vector<float>(steps)};
    HWY_DYNAMIC_DISPATCH(Diffuse)(count, distances2.data(), bandwidth2, steps, krylov);
    return krylov;
  }

  absl::StatusOr<std::vector<float>> Flow(int size, std::span<const float> frames, float smoothness,
                                          int steps) const override {
    std::vector<float> total(2 * size * size);
    HWY_DYNAMIC_DISPATCH(SumFlows)(size, frames, smoothness, steps, total.data());
    return total;
  }
};

}  // namespace
}  // namespace thaw::cpu

const thaw::Manifolds& thaw::Manifolds::OnCpu() {
  static const cpu::CpuManifolds family;
  return family;
}
#endif
