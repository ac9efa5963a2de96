#include "worker/compute/cpu/masses.h"

#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/compute/cpu/masses.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "worker/compute/cpu/weigher-inl.h"

HWY_BEFORE_NAMESPACE();
namespace thaw::cpu::HWY_NAMESPACE {

float Weigh(const search::Constants& space, const search::Frontier& frontier,
            int first_orientation) {
  const weighing::Weigher weigh(space, frontier);
  Vector best = Splat(std::numeric_limits<float>::lowest());
  for (int s = first_orientation; s < frontier.poses.size.orientations; ++s) {
    for (int lane = 0; lane < kLanes; lane += kWidth) best = hn::Max(best, weigh(s, lane));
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

void LargestShares(std::span<const Lanes> values, const Lanes& reference, float* shares) {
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

void Shares(std::span<const Lanes> values, float reference, Lanes* shares) {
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

float Weigh(const search::Constants& space, const search::Frontier& frontier,
            int first_orientation) {
  return HWY_DYNAMIC_DISPATCH(Weigh)(space, frontier, first_orientation);
}

LogSum LogSumExp(std::span<const Lanes> values) {
  LogSum sum;
  HWY_DYNAMIC_DISPATCH(LogSumExp)(values, sum.total, sum.largest);
  return sum;
}

void LargestShares(std::span<const Lanes> values, const Lanes& reference, float* shares) {
  HWY_DYNAMIC_DISPATCH(LargestShares)(values, reference, shares);
}

void Shares(std::span<const Lanes> values, float reference, Lanes* shares) {
  HWY_DYNAMIC_DISPATCH(Shares)(values, reference, shares);
}

}  // namespace thaw::cpu
#endif
