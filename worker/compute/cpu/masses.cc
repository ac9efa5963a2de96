#include "worker/compute/cpu/masses.h"

#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/compute/cpu/masses.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "worker/compute/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace thaw::cpu::HWY_NAMESPACE {

float Weigh(std::span<const ContrastComponent> contrast, const ShiftPrior& shift_prior,
            const LaneOffsets& offsets, PoseBatch& batch) {
  const Floats d;
  const Vector curvature = Splat(shift_prior.Curvature());
  const Vector exponent = Splat(shift_prior.Exponent());
  const float log_peak = shift_prior.LogPeak();
  Vector best = Splat(std::numeric_limits<float>::lowest());
  for (size_t s = batch.finished_orientations; s < batch.orientations.size(); ++s) {
    const PoseBatch::Orientation& orientation = batch.orientations[s];
    const Vector log_weight = Splat(orientation.log_weight + log_peak);
    for (int lane = 0; lane < kLanes; lane += kWidth) {
      const ContrastIntegral integral(contrast, hn::LoadU(d, &batch.norm[s][lane]));
      const auto offset_along = [&](const Vector3& axis) HWY_ATTR {
        return hn::LoadU(d, &offsets.x[lane]) * Splat(axis.x) +
               hn::LoadU(d, &offsets.y[lane]) * Splat(axis.y) +
               hn::LoadU(d, &offsets.z[lane]) * Splat(axis.z);
      };
      const Vector offset_x = offset_along(orientation.rotation.x);
      const Vector offset_y = offset_along(orientation.rotation.y);
      for (int cell = orientation.first_cell; cell < orientation.end_cell(); ++cell) {
        const Shift& shift = batch.shifts[batch.shift_of_cell[cell]];
        const Vector x = offset_x + Splat(shift.x_angstrom);
        const Vector y = offset_y + Splat(shift.y_angstrom);
        const Vector decay = hn::Log(d, hn::MulAdd(hn::MulAdd(x, x, y * y), curvature, Splat(1)));
        const Vector likelihood = integral(hn::LoadU(d, &batch.correlation[cell][lane]));
        best = hn::Max(best, likelihood);
        hn::StoreU(hn::NegMulAdd(decay, exponent, likelihood + log_weight), d,
                   &batch.log_mass[cell][lane]);
      }
    }
  }
  return MaxOf(best);
}

void LogSumExp(std::span<const Lanes> values, Lanes& total, Lanes& peak) {
  const Floats d;
  Lanes sums;
  for (int lane = 0; lane < kLanes; lane += kWidth) {
    const auto [largest, sum] = SumExp(values, lane);
    hn::StoreU(largest, d, &peak[lane]);
    hn::StoreU(sum, d, &sums[lane]);
  }
  for (int lane = 0; lane < kLanes; ++lane) total[lane] = peak[lane] + std::log(sums[lane]);
}

void LargestShares(std::span<const Lanes> values, const Lanes& reference, std::span<float> shares) {
  const Floats d;
  for (size_t row = 0; row < values.size(); ++row) {
    Vector largest = Splat(std::numeric_limits<float>::lowest());
    THAW_UNROLL
    for (int lane = 0; lane < kLanes; lane += kWidth) {
      largest = hn::Max(largest, hn::LoadU(d, &values[row][lane]) - hn::LoadU(d, &reference[lane]));
    }
    shares[row] = hn::GetLane(Exp(hn::Min(hn::MaxOfLanes(d, largest), hn::Zero(d))));
  }
}

void Shares(std::span<const Lanes> values, float reference, std::span<Lanes> shares) {
  const Floats d;
  for (size_t row = 0; row < values.size(); ++row) {
    for (int lane = 0; lane < kLanes; lane += kWidth) {
      hn::StoreU(Exp(hn::Min(hn::LoadU(d, &values[row][lane]) - Splat(reference), hn::Zero(d))), d,
                 &shares[row][lane]);
    }
  }
}

}  // namespace thaw::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::cpu {

HWY_EXPORT(Weigh);
HWY_EXPORT(LogSumExp);
HWY_EXPORT(LargestShares);
HWY_EXPORT(Shares);

float Weigh(std::span<const ContrastComponent> contrast, const ShiftPrior& shift_prior,
            const LaneOffsets& offsets, PoseBatch& batch) {
  return HWY_DYNAMIC_DISPATCH(Weigh)(contrast, shift_prior, offsets, batch);
}

LogSum LogSumExp(std::span<const Lanes> values) {
  LogSum sum;
  HWY_DYNAMIC_DISPATCH(LogSumExp)(values, sum.total, sum.largest);
  return sum;
}

void LargestShares(std::span<const Lanes> values, const Lanes& reference, std::span<float> shares) {
  HWY_DYNAMIC_DISPATCH(LargestShares)(values, reference, shares);
}

void Shares(std::span<const Lanes> values, float reference, std::span<Lanes> shares) {
  HWY_DYNAMIC_DISPATCH(Shares)(values, reference, shares);
}

}  // namespace thaw::cpu
#endif
