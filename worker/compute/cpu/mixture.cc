#include "worker/compute/cpu/mixture.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <tuple>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/compute/cpu/mixture.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace thaw::HWY_NAMESPACE {  // NOLINT(readability-identifier-naming)
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int kTileRows = 64;
constexpr int kMaxLanes = 16;
// Tiles whose sums stay in single precision before they are added to the doubles.
constexpr size_t kTilesPerFlush = 256;

using Floats = hn::CappedTag<float, kMaxLanes>;
using Ints = hn::RebindToSigned<Floats>;

// Leaves the mantissa, in [1, 2), and adds the exponent to `exponents`. A sum of logarithms then
// becomes a running product, with no logarithm in the loop.
HWY_INLINE hn::Vec<Floats> SplitExponent(hn::Vec<Floats> value, hn::Vec<Ints>& exponents) {
  const auto bits = hn::BitCast(Ints(), value);
  const auto exponent = hn::Sub(hn::ShiftRight<23>(bits), hn::Set(Ints(), 127));
  exponents = hn::Add(exponents, exponent);
  return hn::BitCast(Floats(), hn::Sub(bits, hn::ShiftLeft<23>(exponent)));
}

// Returns the tiles' part of f, and adds their part of ∂f/∂w_m to the lanes of slopes[m], if given.
double ScoreTiles(std::span<const Mixture::Tile> tiles, const float* HWY_RESTRICT likelihoods,
                  const float* HWY_RESTRICT weights, float* HWY_RESTRICT slopes) {
  const Floats d;
  const int lanes = hn::Lanes(d);
  const auto one = hn::Set(d, 1);
  auto product = one;
  auto exponents = hn::Zero(Ints());
  for (const Mixture::Tile& tile : tiles) {
    for (int row = 0; row < tile.rows; row += 4 * lanes) {
      // Rows past the end hold zeros. Their sums start from one, so they add nothing.
      const auto padding = [&](int vector) {
        const auto index = hn::Iota(d, row + vector * lanes);
        return hn::IfThenElseZero(hn::Ge(index, hn::Set(d, tile.rows)), one);
      };
      auto sum0 = hn::Zero(d), sum1 = sum0, sum2 = sum0, sum3 = sum0;
      if (HWY_UNLIKELY(tile.rows < kTileRows)) {
        sum0 = padding(0), sum1 = padding(1), sum2 = padding(2), sum3 = padding(3);
      }
      const float* column = likelihoods + tile.offset + row;
      for (int m = tile.begin; m < tile.end; ++m, column += kTileRows) {
        const auto weight = hn::Set(d, weights[m]);
        sum0 = hn::MulAdd(hn::Load(d, column), weight, sum0);
        sum1 = hn::MulAdd(hn::Load(d, column + lanes), weight, sum1);
        sum2 = hn::MulAdd(hn::Load(d, column + 2 * lanes), weight, sum2);
        sum3 = hn::MulAdd(hn::Load(d, column + 3 * lanes), weight, sum3);
      }
      const auto mantissas = hn::Mul(SplitExponent(hn::Mul(sum0, sum1), exponents),
                                     SplitExponent(hn::Mul(sum2, sum3), exponents));
      product = SplitExponent(hn::Mul(product, mantissas), exponents);
      if (slopes == nullptr) continue;

      const auto inverse0 = hn::Div(one, sum0), inverse1 = hn::Div(one, sum1);
      const auto inverse2 = hn::Div(one, sum2), inverse3 = hn::Div(one, sum3);
      column = likelihoods + tile.offset + row;
      for (int m = tile.begin; m < tile.end; ++m, column += kTileRows) {
        auto slope = hn::Load(d, slopes + m * kMaxLanes);
        slope = hn::MulAdd(hn::Load(d, column), inverse0, slope);
        slope = hn::MulAdd(hn::Load(d, column + lanes), inverse1, slope);
        slope = hn::MulAdd(hn::Load(d, column + 2 * lanes), inverse2, slope);
        slope = hn::MulAdd(hn::Load(d, column + 3 * lanes), inverse3, slope);
        hn::Store(slope, d, slopes + m * kMaxLanes);
      }
    }
  }
  HWY_ALIGN float mantissas[kMaxLanes];
  hn::Store(product, d, mantissas);
  double mantissa = 1;
  for (int lane = 0; lane < lanes; ++lane) mantissa *= mantissas[lane];
  return std::log(mantissa) + std::numbers::ln2 * hn::GetLane(hn::SumOfLanes(Ints(), exponents));
}

}  // namespace

// `scratch` has kMaxLanes zeros for each count.
double EvaluateMixture(std::span<const Mixture::Tile> tiles, const float* likelihoods,
                       const float* weights, float* scratch, std::span<double> counts) {
  const Floats d;
  std::ranges::fill(counts, 0);
  double total = 0;
  for (size_t first = 0; first < tiles.size(); first += kTilesPerFlush) {
    total += ScoreTiles(tiles.subspan(first, std::min(kTilesPerFlush, tiles.size() - first)),
                        likelihoods, weights, counts.empty() ? nullptr : scratch);
    for (size_t m = 0; m < counts.size(); ++m) {
      float* slopes = scratch + m * kMaxLanes;
      counts[m] += weights[m] * hn::GetLane(hn::SumOfLanes(d, hn::Load(d, slopes)));
      hn::Store(hn::Zero(d), d, slopes);
    }
  }
  return total;
}

}  // namespace thaw::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw {

HWY_EXPORT(EvaluateMixture);

Mixture::Mixture(std::span<const double> logs, int components)
    : observations_(logs.size() / components), components_(components) {
  using HWY_NAMESPACE::kTileRows;
  struct Row {
    const double* logs;
    double largest;
    int begin, end;
  };
  const double log_floor = std::log(kFloor);
  std::vector<Row> rows(observations_);
  for (int64_t i = 0; i < observations_; ++i) {
    Row& row = rows[i];
    row.logs = &logs[i * components];
    row.largest = *std::max_element(row.logs, row.logs + components);
    row.end = components;
    while (row.logs[row.begin] - row.largest < log_floor) ++row.begin;
    while (row.logs[row.end - 1] - row.largest < log_floor) --row.end;
  }
  // Rows of like width and place share a tile, so that sharp rows cost only the columns they use.
  std::ranges::stable_sort(rows, {}, [&](const Row& row) {
    return std::tuple(8 * (row.end - row.begin) / components, row.begin + row.end);
  });

  int64_t size = 0;
  for (int64_t first = 0; first < observations_; first += kTileRows) {
    Tile tile{size, components, 0,
              static_cast<int>(std::min<int64_t>(kTileRows, observations_ - first))};
    for (const Row& row : std::span(rows).subspan(first, tile.rows)) {
      tile.begin = std::min(tile.begin, row.begin);
      tile.end = std::max(tile.end, row.end);
    }
    size += (tile.end - tile.begin) * kTileRows;
    tiles_.push_back(tile);
  }
  likelihoods_.resize(size * sizeof(float) / sizeof(CacheLine));
  float* values = reinterpret_cast<float*>(likelihoods_.data());
  for (int64_t i = 0; i < observations_; ++i) {
    const Tile& tile = tiles_[i / kTileRows];
    for (int m = rows[i].begin; m < rows[i].end; ++m) {
      const double relative = rows[i].logs[m] - rows[i].largest;
      values[tile.offset + (m - tile.begin) * kTileRows + i % kTileRows] =
          relative < log_floor ? 0 : std::exp(relative);
    }
  }
}

double Mixture::Evaluate(std::span<const float> weights, std::span<double> counts) const {
  std::vector<CacheLine> scratch(counts.size());
  return HWY_DYNAMIC_DISPATCH(EvaluateMixture)(
      tiles_, reinterpret_cast<const float*>(likelihoods_.data()), weights.data(),
      reinterpret_cast<float*>(scratch.data()), counts);
}

}  // namespace thaw
#endif
