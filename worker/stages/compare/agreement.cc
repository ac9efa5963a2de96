#include "worker/stages/compare/agreement.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/compute/symmetric.h"

namespace thaw::compare {
namespace {

double RankProduct(const Column& a, const Column& b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0, std::plus(),
                               [](double x, double y) { return (x - 0.5) * (y - 0.5); });
}

double RankCorrelation(const Column& a, const Column& b) {
  return RankProduct(a, b) / std::sqrt(RankProduct(a, a) * RankProduct(b, b) + 1e-30);
}

}  // namespace

Column Ranks(const Column& values) {
  std::vector<int> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int i) { return values[i]; });
  Column ranks(values.size());
  for (size_t first = 0, end = 0; first < order.size(); first = end) {
    while (end < order.size() && values[order[end]] == values[order[first]]) ++end;
    for (size_t i = first; i < end; ++i) ranks[order[i]] = (first + end) / (2.0 * order.size());
  }
  return ranks;
}

Match MatchOf(const Column& own, const std::vector<Column>& others) {
  const size_t count = own.size(), terms = others.size();
  Match match;
  std::vector<double> normal(terms * terms), pull(terms);
  for (size_t j = 0; j < terms; ++j) {
    for (size_t k = 0; k < terms; ++k)
      normal[j * terms + k] = RankProduct(others[j], others[k]) + 1e-9 * (j == k);
    pull[j] = RankProduct(own, others[j]);
    const double correlation = RankCorrelation(own, others[j]);
    if (std::abs(correlation) <= std::abs(match.closest_correlation)) continue;
    match.closest = j;
    match.closest_correlation = correlation;
  }
  const std::vector<double> inverse = Inverse(EigenSystemOf(normal));
  Column sum(count);
  for (size_t j = 0; j < terms; ++j) {
    const double weight = std::inner_product(pull.begin(), pull.end(), &inverse[j * terms], 0.0);
    for (size_t i = 0; i < count; ++i) sum[i] += weight * (others[j][i] - 0.5);
  }
  match.ranks = Ranks(sum);
  const double unexplained = 1 - std::pow(RankCorrelation(own, match.ranks), 2);
  match.correlation = std::sqrt(std::max(0.0, 1 - unexplained * (count - 1) / (count - 1 - terms)));

  std::array<double, Match::kParts> totals{};
  for (size_t i = 0; i < count; ++i) {
    const int part = std::midpoint(own[i], match.ranks[i]) * Match::kParts;
    const bool near = std::abs(own[i] - match.ranks[i]) <= Match::kNear;
    match.agreeing[part] += (near - match.agreeing[part]) / ++totals[part];
  }
  return match;
}

}  // namespace thaw::compare
