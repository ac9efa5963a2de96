#include "worker/compute/class_search.h"

#include <algorithm>
#include <cmath>

#include "proto/status_macros.h"
#include "worker/compute/gemm.h"
#include "worker/compute/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/compute/cpu/class_search.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "worker/compute/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace thaw::cpu::HWY_NAMESPACE {

void ShiftImage(const ClassTemplates& templates, const float* real, const float* imaginary,
                float* real_rows, float* imaginary_rows) {
  for (int shift = 0, count = templates.frequencies; shift < templates.shifts; ++shift) {
    const float* cos = &templates.ramp_real[shift * count];
    const float* sin = &templates.ramp_imaginary[shift * count];
#pragma omp simd
    for (int i = 0; i < count; ++i) {
      real_rows[shift * count + i] = real[i] * cos[i] - imaginary[i] * sin[i];
      imaginary_rows[shift * count + i] = real[i] * sin[i] + imaginary[i] * cos[i];
    }
  }
}

// `first` and `second` are the products of the real and of the imaginary parts, by shift and
// column, and are overwritten. `base` has each half-turn's log prior less the norm.
void DrawCells(const ClassTemplates& templates, float* first, float* second, const float* base,
               const float* shift_log_prior, float uniform, ClassPosterior& posterior) {
  constexpr float kNegligibleNats = 16;
  const Floats d;
  const int columns = templates.columns, rows = 2 * templates.shifts;
  const auto row_of = [&](int row) { return (row % 2 == 0 ? first : second) + row / 2 * columns; };
  std::vector<float> tops(rows), masses(rows);
  for (int row = 0; row < rows; row += 2) {
    float *upright = row_of(row), *turned = row_of(row + 1);
    const Vector prior = Splat(shift_log_prior[row / 2]);
    Vector top = Splat(-HUGE_VALF), turned_top = top;
    for (int i = 0; i < columns; i += kWidth) {
      const Vector a = hn::LoadU(d, upright + i) + prior, b = hn::LoadU(d, turned + i);
      const Vector sum = a + b + hn::LoadU(d, base + i);
      const Vector difference = a - b + hn::LoadU(d, base + columns + i);
      top = hn::Max(top, sum);
      turned_top = hn::Max(turned_top, difference);
      hn::StoreU(sum, d, upright + i);
      hn::StoreU(difference, d, turned + i);
    }
    tops[row] = MaxOf(top);
    tops[row + 1] = MaxOf(turned_top);
  }
  const int best_row = std::max_element(tops.begin(), tops.end()) - tops.begin();
  const float peak = tops[best_row];
  const float* best = row_of(best_row);
  posterior.best_cell = best_row * columns + (std::max_element(best, best + columns) - best);
  posterior.cells.fill(posterior.best_cell);

  double total = 0;
  for (int row = 0; row < rows; ++row) {
    if (tops[row] < peak - kNegligibleNats) continue;
    float* values = row_of(row);
    Vector sum = Splat(0);
    for (int i = 0; i < columns; i += kWidth) {
      const Vector mass = Exp(hn::LoadU(d, values + i) - Splat(peak));
      hn::StoreU(mass, d, values + i);
      sum = sum + mass;
    }
    masses[row] = SumOf(sum);
    total += masses[row];
  }
  posterior.log_evidence = peak + std::log(total);

  // `wanted` is how much mass lies before the next draw.
  const double step = total / ClassPosterior::kDraws;
  double wanted = uniform * step;
  for (int row = 0, draw = 0; row < rows; ++row) {
    if (masses[row] <= wanted) {
      wanted -= masses[row];
      continue;
    }
    const float* values = row_of(row);
    for (int i = 0; i < columns; i += kWidth) {
      const float mass = SumOf(hn::LoadU(d, values + i));
      if (mass <= wanted) {
        wanted -= mass;
        continue;
      }
      for (int column = i; column < i + kWidth; ++column) {
        wanted -= values[column];
        while (wanted < 0) {
          wanted += step;
          if (draw < ClassPosterior::kDraws) posterior.cells[draw++] = row * columns + column;
        }
      }
    }
  }
}

}  // namespace thaw::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::cpu {
namespace {

HWY_EXPORT(ShiftImage);
HWY_EXPORT(DrawCells);

// Enough to repay the packing of the templates, which each product repeats.
constexpr int kRowsPerProduct = 384;

class CpuClassSearcher : public ClassSearcher {
 public:
  explicit CpuClassSearcher(const ClassTemplates& templates) : templates_(templates) {}

  absl::StatusOr<std::vector<ClassPosterior>> Search(const ClassImages& images) override {
    std::vector<ClassPosterior> posteriors(images.count);
    const int block = std::max(1, kRowsPerProduct / templates_.shifts);
    THAW_RETURN_IF_ERROR(ParallelFor((images.count + block - 1) / block, [&](int index) {
      const int first = index * block;
      SearchBlock(images, first, std::min(block, images.count - first), &posteriors[first]);
      return absl::OkStatus();
    }));
    return posteriors;
  }

 private:
  void SearchBlock(const ClassImages& images, int first, int count,
                   ClassPosterior* posteriors) const {
    const ClassTemplates& t = templates_;
    const int64_t depth = t.frequencies, rows = count * t.shifts;
    thread_local AlignedVector<float> real, imaginary, real_products, imaginary_products;
    real.resize(rows * depth);
    imaginary.resize(rows * depth);
    real_products.resize(rows * t.columns);
    imaginary_products.resize(rows * t.columns);
    for (int i = 0; i < count; ++i) {
      HWY_DYNAMIC_DISPATCH(ShiftImage)
      (t, &images.real[(first + i) * depth], &images.imaginary[(first + i) * depth],
       &real[i * t.shifts * depth], &imaginary[i * t.shifts * depth]);
    }
    std::vector<float> norms(count * t.columns), base(2 * t.columns);
    Multiply(rows, t.columns, depth, real.data(), t.real.data(), real_products.data());
    Multiply(rows, t.columns, depth, imaginary.data(), t.imaginary.data(),
             imaginary_products.data());
    Multiply(count, t.columns, depth, &images.weight[first * depth], t.power.data(), norms.data());
    for (int i = 0; i < count; ++i) {
      const float* turn_prior = &images.turn_log_prior[(first + i) * 2 * t.half_turns];
      for (int column = 0, turn = 0; column < t.columns; ++column) {
        const float own = t.log_prior[column] - norms[i * t.columns + column];
        base[column] = own + turn_prior[turn];
        base[t.columns + column] = own + turn_prior[t.half_turns + turn];
        if (++turn == t.half_turns) turn = 0;
      }
      const int64_t start = int64_t{i} * t.shifts * t.columns;
      HWY_DYNAMIC_DISPATCH(DrawCells)
      (t, &real_products[start], &imaginary_products[start], base.data(),
       &images.shift_log_prior[(first + i) * t.shifts], images.uniform[first + i], posteriors[i]);
    }
  }

  const ClassTemplates& templates_;
};

class CpuClassSearch : public ClassSearch {
 public:
  absl::StatusOr<std::unique_ptr<ClassSearcher>> Prepare(
      const ClassTemplates& templates) const override {
    return std::make_unique<CpuClassSearcher>(templates);
  }
};

}  // namespace
}  // namespace thaw::cpu

const thaw::ClassSearch& thaw::ClassSearch::OnCpu() {
  static const cpu::CpuClassSearch family;
  return family;
}
#endif
