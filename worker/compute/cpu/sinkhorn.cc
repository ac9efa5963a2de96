#include "worker/compute/sinkhorn.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/compute/cpu/sinkhorn.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "worker/compute/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace thaw::cpu::HWY_NAMESPACE {

constexpr int kBlock = PointSet::kBlock;
// The logarithm of nothing, with room to spare for sums.
constexpr float kNothing = -1e30F;

HWY_INLINE Vector At(const float* values) { return hn::Load(Floats(), values); }
HWY_INLINE void Put(Vector v, float* values) { hn::Store(v, Floats(), values); }

// Entry (i, j) is exp(column_terms[j] − C/ε), over the largest in its row. Blocks that lie more
// than `depth` below that are left out. Also sets the rows' offsets and the columns' least sums.
void BuildKernel(const PointSet& source, const PointSet& target, const float* column_terms,
                 float epsilon, float kappa, float depth, Transport::Kernel& kernel,
                 float* row_offsets, float* least_log_sums) {
  const int width = target.padded_size();
  AlignedVector<float> exponents(width);
  float* const exponent = exponents.data();
  const float *x = target.axis(0), *y = target.axis(1), *z = target.axis(2);
  const Vector steepness = Splat(1 / epsilon);
  std::fill_n(least_log_sums, width, kNothing);
  kernel.row_starts.assign(1, 0);
  size_t blocks = 0;
  for (int i = 0; i < source.size(); ++i) {
    const Vector3 from = source.Position(i);
    Vector largest = Splat(kNothing);
    for (int j = 0; j < width; j += kWidth) {
      const Vector dx = At(x + j) - Splat(from.x);
      const Vector dy = At(y + j) - Splat(from.y);
      const Vector dz = At(z + j) - Splat(from.z);
      const Vector cost = hn::MulAdd(dx, dx, hn::MulAdd(dy, dy, dz * dz));
      const Vector value = hn::NegMulAdd(cost, steepness, At(column_terms + j));
      Put(value, exponent + j);
      largest = hn::Max(largest, value);
    }
    const float peak = MaxOf(largest);
    row_offsets[i] = std::log(source.weights()[i]) + (1 - kappa) * peak;

    if (kernel.columns.size() < blocks + width / kBlock) {
      kernel.columns.resize(2 * blocks + width / kBlock);
      kernel.entries.resize(kernel.columns.size() * kBlock);
    }
    // A row's scale is seldom further below its offset than this.
    const Vector to_plan = Splat(row_offsets[i] - peak - 6);
    const Vector cut = Splat(peak - depth);
    int* const columns = kernel.columns.data();
    const size_t first = blocks;
    for (int j = 0; j < width; j += kBlock) {
      Vector most = Splat(kNothing);
      for (int lane = j; lane < j + kBlock; lane += kWidth) {
        const Vector value = At(exponent + lane);
        Put(hn::Max(At(least_log_sums + lane), value + to_plan), least_log_sums + lane);
        most = hn::Max(most, value);
      }
      columns[blocks] = j;
      blocks += !hn::AllFalse(Floats(), most >= cut);
    }
    float* const entries = kernel.entries.data();
    for (size_t block = first; block < blocks; ++block) {
      for (int lane = 0; lane < kBlock; lane += kWidth) {
        // The floor keeps products clear of denormals.
        const Vector value = At(exponent + columns[block] + lane) - Splat(peak);
        Put(hn::IfThenElseZero(value > Splat(-30), hn::Exp(Floats(), hn::Max(value, Splat(-30)))),
            entries + block * kBlock + lane);
      }
    }
    kernel.row_starts.push_back(blocks);
  }
}

void SumRows(const Transport::Kernel& kernel, const float* factors, float* sums) {
  const float* const entries = kernel.entries.data();
  const int* const columns = kernel.columns.data();
  for (size_t i = 0; i + 1 < kernel.row_starts.size(); ++i) {
    Vector sum = Splat(0);
    for (size_t block = kernel.row_starts[i], end = kernel.row_starts[i + 1]; block < end;
         ++block) {
      for (int lane = 0; lane < kBlock; lane += kWidth) {
        sum = sum + At(entries + block * kBlock + lane) * At(factors + columns[block] + lane);
      }
    }
    sums[i] = SumOf(sum);
  }
}

void SumColumns(const Transport::Kernel& kernel, const float* factors, std::span<float> sums) {
  std::ranges::fill(sums, 0);
  const float* const entries = kernel.entries.data();
  const int* const columns = kernel.columns.data();
  for (size_t i = 0; i + 1 < kernel.row_starts.size(); ++i) {
    const Vector factor = Splat(factors[i]);
    for (size_t block = kernel.row_starts[i], end = kernel.row_starts[i + 1]; block < end;
         ++block) {
      float* const sum = sums.data() + columns[block];
      for (int lane = 0; lane < kBlock; lane += kWidth) {
        Put(hn::MulAdd(At(entries + block * kBlock + lane), factor, At(sum + lane)), sum + lane);
      }
    }
  }
}

// Half of Sinkhorn's iteration. `error` is the mass by which this side was off, and `drift` the
// largest log scale among the points that carry mass.
void Rescale(Transport::Side& side, const float* weights, float kappa, float overshoot,
             float& error, float& drift) {
  const Floats d;
  Vector errors = Splat(0);
  Vector drifts = Splat(0);
  for (size_t i = 0; i < side.scales.size(); i += kWidth) {
    const Vector sum = hn::Max(At(&side.sums[i]), Splat(1e-35F));
    const Vector log_sum =
        hn::Max(hn::IfThenElse(sum > Splat(1e-35F), hn::Log(d, sum), Splat(kNothing)),
                At(&side.least_log_sums[i]));
    const Vector weight = At(weights + i);
    const Vector before = At(&side.log_scales[i]);
    const Vector step = hn::IfThenElseZero(
        weight > Splat(0), hn::NegMulAdd(Splat(kappa), log_sum, At(&side.offsets[i])) - before);
    // Overshooting by a long way could diverge.
    const Vector after =
        before + step + Splat(overshoot) * hn::Clamp(step, Splat(-0.3F), Splat(0.3F));
    Put(after, &side.log_scales[i]);
    Put(hn::Exp(d, hn::Clamp(after, Splat(-40), Splat(20))), &side.scales[i]);
    const auto carries = Exp(hn::Min(after + log_sum, Splat(20))) > weight * Splat(1e-5F);
    errors = errors + hn::IfThenElseZero(carries, weight * hn::Abs(step));
    drifts = hn::Max(drifts, hn::IfThenElseZero(carries, hn::Abs(after)));
  }
  error = SumOf(errors);
  drift = MaxOf(drifts);
}

}  // namespace thaw::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::cpu {
HWY_EXPORT(BuildKernel);
HWY_EXPORT(SumRows);
HWY_EXPORT(SumColumns);
HWY_EXPORT(Rescale);
}  // namespace thaw::cpu

namespace thaw {
namespace {

using namespace cpu;

// In log scale: past this, entries that the kernel left out may have come to matter.
constexpr float kMaxDrift = 3;

void Reset(Transport::Side& side, size_t size) {
  side.scales.assign(size, 1);
  side.log_scales.assign(size, 0);
  side.offsets.assign(size, 0);
  side.sums.assign(size, 0);
  side.least_log_sums.assign(size, -80);
}

}  // namespace

Transport::Transport(const PointSet& target)
    : target_(target),
      log_weights_(target.padded_size(), -1e20F),
      potentials_(target.padded_size()) {
  for (int j = 0; j < target.size(); ++j) log_weights_[j] = std::log(target.weights()[j]);
  Reset(columns_, target.padded_size());
}

void Transport::Absorb(const PointSet& source, const TransportTerms& terms, float kappa) {
  for (int j = 0; j < target_.size(); ++j) potentials_[j] += epsilon_ * columns_.log_scales[j];
  epsilon_ = terms.epsilon;
  source_size_ = source.size();
  Reset(rows_, source.padded_size());
  Reset(columns_, target_.padded_size());
  AlignedVector<float> column_terms = log_weights_;
  for (int j = 0; j < target_.size(); ++j) {
    column_terms[j] += potentials_[j] / epsilon_;
    columns_.offsets[j] = kappa * log_weights_[j] - (1 - kappa) * potentials_[j] / epsilon_;
  }
  HWY_DYNAMIC_DISPATCH(BuildKernel)
  (source, target_, column_terms.data(), epsilon_, kappa, kMaxDrift - std::log(terms.tolerance),
   kernel_, rows_.offsets.data(), columns_.least_log_sums.data());
}

bool Transport::Solve(const PointSet& source, const TransportTerms& terms) {
  const float kappa = 1 / (1 + terms.epsilon / terms.rho);
  // The best over-relaxation where plain steps would converge at the rate κ².
  const float overshoot = std::min(0.75F, 2 / (1 + std::sqrt(1 - kappa * kappa)) - 1);
  const float tolerance = terms.tolerance * target_.TotalWeight();
  float error = INFINITY;
  float drift = INFINITY;
  for (int iteration = 0;; ++iteration) {
    const bool stale = drift > kMaxDrift;
    if (stale) Absorb(source, terms, kappa);
    const bool last = error <= tolerance || iteration == terms.max_iterations;
    float unused = 0;
    HWY_DYNAMIC_DISPATCH(SumRows)(kernel_, columns_.scales.data(), rows_.sums.data());
    HWY_DYNAMIC_DISPATCH(Rescale)
    (rows_, source.weights(), kappa, stale || last ? 0 : overshoot, unused, unused);
    if (last) return error <= tolerance;
    HWY_DYNAMIC_DISPATCH(SumColumns)(kernel_, rows_.scales.data(), columns_.sums);
    HWY_DYNAMIC_DISPATCH(Rescale)(columns_, target_.weights(), kappa, overshoot, error, drift);
  }
}

bool Transport::Anneal(const PointSet& source, const TransportTerms& terms) {
  float extent = 0;
  for (int a = 0; a < 3; ++a) {
    const auto [low, high] = std::ranges::minmax(std::span(source.axis(a), source.size()));
    const auto [first, last] = std::ranges::minmax(std::span(target_.axis(a), target_.size()));
    extent = std::max(extent, std::max(high, last) - std::min(low, first));
  }
  TransportTerms rough{extent * extent / 50, terms.rho, 0.02F, 20};
  for (; rough.epsilon > 2 * terms.epsilon; rough.epsilon /= 4) Solve(source, rough);
  return Solve(source, terms);
}

PointSet Transport::Barycentres() const {
  PointSet arrivals(3, source_size_);
  AlignedVector<float> factors(target_.padded_size());
  for (int a = 0; a < 3; ++a) {
    const float* along = target_.axis(a);
    for (int j = 0; j < target_.size(); ++j) factors[j] = columns_.scales[j] * along[j];
    float* means = arrivals.axis(a);
    HWY_DYNAMIC_DISPATCH(SumRows)(kernel_, factors.data(), means);
    for (int i = 0; i < source_size_; ++i) means[i] /= rows_.sums[i];
  }
  for (int i = 0; i < source_size_; ++i) arrivals.weights()[i] = rows_.scales[i] * rows_.sums[i];
  return arrivals;
}

int Transport::LikeliestTarget(int row) const {
  std::pair<float, int> best{-1, 0};
  for (size_t block = kernel_.row_starts[row]; block < kernel_.row_starts[row + 1]; ++block) {
    for (int lane = 0; lane < PointSet::kBlock; ++lane) {
      const int column = kernel_.columns[block] + lane;
      const float entry = kernel_.entries[block * PointSet::kBlock + lane];
      best = std::max(best, {entry * columns_.scales[column], column});
    }
  }
  return best.second;
}

AlignedVector<float> Transport::Received(int first_row, int end_row) const {
  std::vector<float> factors(source_size_);
  for (int i = first_row; i < end_row; ++i) factors[i] = rows_.scales[i];
  AlignedVector<float> received(target_.padded_size());
  HWY_DYNAMIC_DISPATCH(SumColumns)(kernel_, factors.data(), received);
  received.resize(target_.size());
  for (int j = 0; j < target_.size(); ++j) received[j] *= columns_.scales[j];
  return received;
}

}  // namespace thaw
#endif
