#include "worker/compute/cpu/harmonics.h"

#include <limits>
#include <vector>

#include "worker/compute/gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/compute/cpu/harmonics.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "worker/compute/cpu/weigher-inl.h"

HWY_BEFORE_NAMESPACE();
namespace thaw::cpu::HWY_NAMESPACE {
namespace {

// Writes Aₙ and Bₙ, the real and imaginary parts of Σ template · image, for one shift.
HWY_INLINE void CorrelateHarmonics(std::span<const int> harmonic_end, const Lanes* templates,
                                   int lane, const float* image, Lanes* amplitudes) {
  const Floats d;
  int index = 0;
  for (const int end : harmonic_end) {
    Vector real = hn::Zero(d);
    Vector imaginary = hn::Zero(d);
    for (; index < 2 * end; index += 2) {
      const Vector re = hn::LoadU(d, &templates[index][lane]);
      const Vector im = hn::LoadU(d, &templates[index + 1][lane]);
      real = real + hn::MulSub(re, Splat(image[index]), im * Splat(image[index + 1]));
      imaginary = imaginary + hn::MulAdd(re, Splat(image[index + 1]), im * Splat(image[index]));
    }
    hn::StoreU(real, d, (amplitudes++)->data());
    hn::StoreU(imaginary, d, (amplitudes++)->data());
  }
}

}  // namespace

// `image` is [shift][coefficient][real, imaginary], and `log_mass` [view block][turn][shift].
// Returns the largest log-likelihood.
float ScoreRows(const search::Constants& space, const search::HarmonicBank& templates,
                const float* image, const float* ring_weight, Lanes* log_mass,
                Lanes* log_row_mass) {
  const Floats d;
  const int terms = 2 * templates.harmonic_end.size();
  const int coefficients = 2 * templates.coefficient_count();
  const int rings = templates.rings();
  const int shifts = templates.shift_log_weight.size();
  const int turns = templates.turns;
  AlignedVector<Lanes> amplitudes(terms);
  Vector best_likelihood = Splat(std::numeric_limits<float>::lowest());

  for (int block = 0; block < templates.view_blocks(); ++block) {
    for (int lane = 0; lane < kLanes; lane += kWidth) {
      Vector norm = hn::Zero(d);
      for (int ring = 0; ring < rings; ++ring) {
        norm = hn::MulAdd(hn::LoadU(d, &templates.ring_power[block * rings + ring][lane]),
                          Splat(ring_weight[ring]), norm);
      }
      const weighing::ContrastIntegral integral(space, norm);
      for (int shift = 0; shift < shifts; ++shift) {
        CorrelateHarmonics(templates.harmonic_end, &templates.coefficients[block * coefficients],
                           lane, &image[shift * coefficients], amplitudes.data());
        const Vector log_weight = hn::LoadU(d, &templates.log_weight[block][lane]) +
                                  Splat(templates.shift_log_weight[shift]);
        Lanes* out = &log_mass[int64_t{block} * turns * shifts + shift];
        const auto score = [&](int turn, Vector correlation) HWY_ATTR {
          const Vector likelihood = integral(correlation);
          best_likelihood = hn::Max(best_likelihood, likelihood);
          hn::StoreU(likelihood + log_weight, d, &out[turn * shifts][lane]);
        };
        // ψ, −ψ, π + ψ and π − ψ share four partial sums, by the parity of n and of the wave.
        for (int turn = 0; turn < turns / 4; ++turn) {
          const float* wave = &templates.waves[turn * terms];
          Vector sums[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
          for (int term = 0; term < terms; term += 4) {
            THAW_UNROLL
            for (int i = 0; i < 4; ++i) {
              sums[i] = hn::MulAdd(hn::LoadU(d, amplitudes[term + i].data()), Splat(wave[term + i]),
                                   sums[i]);
            }
          }
          const auto& [even_cos, even_sin, odd_cos, odd_sin] = sums;
          score(turn, (even_cos + odd_cos) + (even_sin + odd_sin));
          score(turns - 1 - turn, (even_cos + odd_cos) - (even_sin + odd_sin));
          score(turns / 2 + turn, (even_cos - odd_cos) + (even_sin - odd_sin));
          score(turns / 2 - 1 - turn, (even_cos - odd_cos) - (even_sin - odd_sin));
        }
      }
      for (int64_t row = int64_t{block} * turns; row < int64_t{block + 1} * turns; ++row) {
        const auto [largest, sum] = SumExp(std::span(&log_mass[row * shifts], shifts), lane);
        hn::StoreU(largest + hn::Log(d, hn::Max(sum, Splat(1))), d, &log_row_mass[row][lane]);
      }
    }
  }
  return MaxOf(best_likelihood);
}

}  // namespace thaw::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::cpu {

HWY_EXPORT(ScoreRows);

search::FirstScores ScoreAllPoses(const search::Constants& space, const search::HarmonicBank& bank,
                                  const ImageSamples& image) {
  const int points = bank.ring_of_point.size();
  const int shifts = bank.shift_log_weight.size();
  const int columns = 2 * bank.coefficient_count();
  std::vector<float> ring_weight(bank.rings());
  std::vector<std::complex<float>> shifted(bank.ramps.size());
  for (int point = 0; point < points; ++point) {
    ring_weight[bank.ring_of_point[point]] += image.weight[point];
    const std::complex<float> value(image.real[point], image.imaginary[point]);
    for (int i = point; i < shifts * points; i += points) shifted[i] = bank.ramps[i] * value;
  }
  std::vector<float> coefficients(shifts * columns);
  if (columns > 0) {
    Multiply(shifts, columns, 2 * points, reinterpret_cast<const float*>(shifted.data()),
             bank.projection.data(), coefficients.data());
  }

  thread_local AlignedVector<Lanes> log_mass;
  thread_local AlignedVector<Lanes> log_row_mass;
  log_row_mass.resize(bank.view_blocks() * bank.turns);
  log_mass.resize(log_row_mass.size() * shifts);
  const float peak = HWY_DYNAMIC_DISPATCH(ScoreRows)(
      space, bank, coefficients.data(), ring_weight.data(), log_mass.data(), log_row_mass.data());
  return {log_mass.front().data(), shifts * kLanes, kLanes, log_row_mass, peak};
}

}  // namespace thaw::cpu
#endif
