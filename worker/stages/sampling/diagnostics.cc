#include "worker/stages/sampling/diagnostics.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

namespace thaw::sampling {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double Mean(std::span<const double> values) {
  return std::reduce(values.begin(), values.end()) / values.size();
}

// The normal scores of `count` ranks, in steps of half a rank, since ties share their mean rank.
std::vector<double> NormalScores(int count) {
  std::vector<double> scores(2 * count - 1);
  double score = 0;
  for (int i = count - 1; i >= 0; --i) {
    const double probability = (i / 2.0 + 1 - 0.375) / (count + 0.25);
    // Newton's method on the normal distribution function, from the neighbouring score.
    double change = 1;
    while (std::abs(change) > 1e-8) {
      const double density = std::exp(-score * score / 2) / std::sqrt(2 * std::numbers::pi);
      change = (std::erfc(-score / std::numbers::sqrt2) / 2 - probability) / density;
      score -= change;
    }
    scores[scores.size() - 1 - i] = -score;
    scores[i] = score;
  }
  return scores;
}

struct Ranked {
  double value;
  int index;
};

// Each value's normal score, at its index. `sorted` ascends by value.
std::vector<double> RankNormalise(std::span<const Ranked> sorted, std::span<const double> scores) {
  std::vector<double> normalised(sorted.size());
  for (size_t first = 0, last = 0; first < sorted.size(); first = ++last) {
    while (last + 1 < sorted.size() && sorted[last + 1].value == sorted[first].value) ++last;
    for (size_t i = first; i <= last; ++i) normalised[sorted[i].index] = scores[first + last];
  }
  return normalised;
}

// Turns sorted values into their sorted distances from the median.
void Fold(std::vector<Ranked>& sorted) {
  const auto middle = sorted.begin() + sorted.size() / 2;  // There is an even number.
  const double median = (middle[-1].value + middle[0].value) / 2;
  for (Ranked& entry : sorted) entry.value = std::abs(entry.value - median);
  std::reverse(sorted.begin(), middle);
  std::ranges::inplace_merge(sorted, middle, {}, &Ranked::value);
}

// Each chain's two halves as chains of their own, without the middle draw of an odd length.
std::vector<double> Split(std::span<const double> values, int length) {
  std::vector<double> halves;
  for (auto chain = values.begin(); chain != values.end(); chain += length) {
    halves.insert(halves.end(), chain, chain + length / 2);
    halves.insert(halves.end(), chain + length - length / 2, chain + length);
  }
  return halves;
}

// One quantity's chains, each about its own mean.
class Chains {
 public:
  Chains(std::vector<double> values, int length) : values_(std::move(values)), length_(length) {
    const double grand_mean = Mean(values_);
    double between = 0;
    for (size_t first = 0; first < values_.size(); first += length) {
      const std::span chain = std::span(values_).subspan(first, length);
      const double mean = Mean(chain);
      for (double& value : chain) value -= mean;
      between += (mean - grand_mean) * (mean - grand_mean);
    }
    const double variance = Autocovariance(0);
    const size_t count = values_.size() / length;
    within_variance_ = variance * length / (length - 1);
    total_variance_ = variance + between / (count - 1);
  }

  double Rhat() const { return std::sqrt(total_variance_ / within_variance_); }

  // Sums the autocorrelations in pairs, for as long as those are positive and never letting them
  // rise (Geyer). That is a few lags for a chain that mixes, so they are found one by one.
  double Ess() const {
    const double draws = values_.size();
    if (total_variance_ == 0) return draws;
    double even = 1;
    double pair = even + Autocorrelation(1);
    double ceiling = pair;
    double sum = 0;
    for (int lag = 2; lag < length_ - 2 && pair > 0; lag += 2) {
      ceiling = std::min(ceiling, pair);
      sum += ceiling;
      even = Autocorrelation(lag);
      pair = even + Autocorrelation(lag + 1);
    }
    const double time = 2 * sum - 1 + (pair >= 0 || even > 0 ? even : 0);
    return draws / std::max(time, 1 / std::log10(draws));
  }

 private:
  double Autocovariance(int lag) const {
    double sum = 0;
    for (auto chain = values_.begin(); chain != values_.end(); chain += length_) {
      sum += std::transform_reduce(chain + lag, chain + length_, chain, 0.0);
    }
    return sum / values_.size();
  }

  double Autocorrelation(int lag) const {
    return 1 - (within_variance_ - Autocovariance(lag)) / total_variance_;
  }

  std::vector<double> values_;
  int length_;
  double within_variance_, total_variance_;
};

Diagnostics DiagnoseColumn(std::vector<double> values, int length, std::span<const double> scores) {
  const int half = length / 2;
  const std::vector<double> halves = Split(values, length);
  std::vector<Ranked> ranked;
  ranked.reserve(halves.size());
  for (const double value : halves) ranked.push_back({value, static_cast<int>(ranked.size())});
  std::ranges::sort(ranked, {}, &Ranked::value);
  const Chains bulk(RankNormalise(ranked, scores), half);
  Fold(ranked);
  const Chains folded(RankNormalise(ranked, scores), half);

  double tail_ess = kInfinity;
  for (const double probability : {0.05, 0.95}) {
    const double bound = Quantile(values, probability);
    std::vector<double> below = halves;
    for (double& value : below) value = value <= bound ? 1 : 0;
    tail_ess = std::min(tail_ess, Chains(std::move(below), half).Ess());
  }
  return {std::max(bulk.Rhat(), folded.Rhat()), bulk.Ess(), tail_ess};
}

}  // namespace

std::vector<Diagnostics> Diagnose(const Draws& draws) {
  const std::vector<double> scores = NormalScores(draws.length() / 2 * 2 * draws.chains.size());
  std::vector<Diagnostics> diagnostics(draws.quantities);
#pragma omp parallel for schedule(dynamic)
  for (int quantity = 0; quantity < draws.quantities; ++quantity) {
    diagnostics[quantity] = DiagnoseColumn(draws.Column(quantity), draws.length(), scores);
  }
  return diagnostics;
}

Diagnostics Worst(std::span<const Diagnostics> diagnostics) {
  Diagnostics worst{0, kInfinity, kInfinity};
  for (const auto& [rhat, bulk_ess, tail_ess] : diagnostics) {
    worst = {std::isnan(rhat) ? kInfinity : std::max(worst.rhat, rhat),
             std::min(worst.bulk_ess, bulk_ess), std::min(worst.tail_ess, tail_ess)};
  }
  return worst;
}

double Quantile(std::span<double> values, double probability) {
  const double place = probability * (values.size() - 1);
  const auto below = values.begin() + static_cast<ptrdiff_t>(place);
  std::ranges::nth_element(values, below);
  if (below + 1 == values.end()) return *below;
  return std::lerp(*below, *std::min_element(below + 1, values.end()), place - std::floor(place));
}

}  // namespace thaw::sampling
