#include "worker/stages/many/points.h"

#include <algorithm>
#include <numeric>
#include <random>

namespace thaw::many {
namespace {

constexpr int kHashedDimensions = 512;  // Distances are then good to about 3%.
// Behind a particle's best model. Beyond this, a likelihood tells nothing of the model's place.
constexpr double kDeepestNats = 50;

}  // namespace

double Points::SquaredDistance(int a, int b) const {
  const float* first = (*this)[a].data();
  const float* second = (*this)[b].data();
  float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(16)
  for (int64_t i = 0; i < dimensions; ++i) sum += (first[i] - second[i]) * (first[i] - second[i]);
  return sum;
}

int SortAlongLength(const Points& points, std::span<int> members) {
  const auto farthest_from = [&](int one) {
    return std::ranges::max(members, {},
                            [&](int other) { return points.SquaredDistance(one, other); });
  };
  const int start = farthest_from(members[0]);
  const int end = farthest_from(start);
  std::vector<std::pair<double, int>> places(members.size());
  std::ranges::transform(members, places.begin(), [&](int member) {
    return std::pair(points.SquaredDistance(member, start) - points.SquaredDistance(member, end),
                     member);
  });
  std::ranges::sort(places);
  std::ranges::transform(places, members.begin(), &std::pair<double, int>::second);
  return std::ranges::count_if(places, [](const auto& place) { return place.first < 0; });
}

std::vector<std::vector<int>> CompactGroups(const Points& points, std::vector<int> members,
                                            int size) {
  SortAlongLength(points, members);
  const int groups = (members.size() + size - 1) / size;
  if (groups == 1) return {members};
  const auto middle = members.begin() + members.size() * (groups / 2) / groups;
  std::vector<std::vector<int>> all = CompactGroups(points, {members.begin(), middle}, size);
  std::ranges::move(CompactGroups(points, {middle, members.end()}, size), std::back_inserter(all));
  return all;
}

Points ColumnPoints(std::span<const double> logs, int models) {
  std::vector<float> sums(int64_t{kHashedDimensions} * models);
  std::vector<double> row(models);
  std::mt19937_64 random(0);
  for (size_t particle = 0; particle < logs.size() / models; ++particle) {
    const std::span<const double> own = logs.subspan(particle * models, models);
    const double best = std::ranges::max(own);
    std::ranges::transform(own, row.begin(),
                           [&](double log) { return std::max(log - best, -kDeepestNats); });
    const double mean = std::reduce(row.begin(), row.end()) / models;
    const double sign = random() % 2 == 0 ? 1 : -1;
    float* sum = &sums[particle % kHashedDimensions * models];
    for (int m = 0; m < models; ++m) sum[m] += sign * (row[m] - mean);
  }
  Points points{kHashedDimensions, std::vector<float>(sums.size())};
  for (size_t i = 0; i < sums.size(); ++i) points[i % models][i / models] = sums[i];
  return points;
}

}  // namespace thaw::many
