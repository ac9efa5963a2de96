#include "worker/stages/many/groups.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/stages/many/points.h"

namespace thaw::many {
namespace {

constexpr int64_t kMostJudges = 8192;  // Particles that decide what can be told apart.
constexpr int kRoughIterations = 10;
// Fisher's information on the log ratio of two halves, per kT², below which the prior settles it.
constexpr double kLeastInformation = 1;

// Each structure's probability for some of the particles, under roughly fitted weights.
class Judges {
 public:
  Judges(std::span<const double> logs, std::span<const double> prior)
      : particles_(logs.size() / prior.size()),
        shares_{std::min(particles_, kMostJudges)},
        weights_(prior.begin(), prior.end()) {
    const int64_t count = shares_.dimensions;
    const int models = prior.size();
    shares_.values.resize(count * models);
    for (int64_t i = 0; i < count; ++i) {
      const auto row = logs.subspan(i * particles_ / count * models, models);
      const double best = std::ranges::max(row);
      for (int m = 0; m < models; ++m) shares_[m][i] = std::exp(std::max(row[m] - best, -40.0));
    }
    for (int iteration = 0;; ++iteration) {
      std::vector<double> totals(count);
      for (int m = 0; m < models; ++m) {
        for (int64_t i = 0; i < count; ++i) totals[i] += weights_[m] * shares_[m][i];
      }
      for (double& total : totals) total = 1 / total;
      for (int m = 0; m < models; ++m) {
        const std::span<float> own = shares_[m];
        if (iteration == kRoughIterations) {
          for (int64_t i = 0; i < count; ++i) own[i] *= weights_[m] * totals[i];
        } else {
          weights_[m] *= std::inner_product(own.begin(), own.end(), totals.begin(), 0.0) / count;
        }
      }
      if (iteration == kRoughIterations) break;
    }
  }

  double Information(std::span<const int> first, std::span<const int> second) const {
    const auto weight = [&](std::span<const int> members) {
      double sum = 1e-300;
      for (const int member : members) sum += weights_[member];
      return sum;
    };
    const double share = weight(first) / (weight(first) + weight(second));
    std::vector<float> scores(shares_.dimensions);
    for (const auto& [members, factor] : {std::pair(first, 1 - share), std::pair(second, -share)}) {
      for (const int member : members) {
        for (size_t i = 0; i < scores.size(); ++i) scores[i] += factor * shares_[member][i];
      }
    }
    return std::inner_product(scores.begin(), scores.end(), scores.begin(), 0.0) * particles_ /
           scores.size();
  }

 private:
  int64_t particles_;
  Points shares_;
  std::vector<double> weights_;
};

struct Cluster {
  std::vector<int> members;  // Sorted along its length.
  int middle = 0;
  double squared_length = 0, information = 0;
};

Cluster Examine(std::vector<int> members, const Points& points, const Judges& judges) {
  Cluster cluster{std::move(members)};
  cluster.middle = SortAlongLength(points, cluster.members);
  if (cluster.middle == 0) return cluster;
  const std::span<const int> all = cluster.members;
  cluster.squared_length = points.SquaredDistance(all.front(), all.back());
  cluster.information = judges.Information(all.first(cluster.middle), all.subspan(cluster.middle));
  return cluster;
}

std::vector<double> GroupLogs(std::span<const double> logs, std::span<const double> weights,
                              const Groups& groups) {
  std::vector<double> all, row(groups.size());
  for (size_t first = 0; first < logs.size(); first += weights.size()) {
    const double* own = &logs[first];
    for (int g = 0; g < groups.size(); ++g) {
      const std::vector<int>& members = groups.members[g];
      const double best = own[std::ranges::max(members, {}, [&](int m) { return own[m]; })];
      double sum = 0;
      for (const int m : members) sum += weights[m] * std::exp(own[m] - best);
      row[g] = std::isinf(best) ? best : best + std::log(sum / groups.prior_weights[g]);
    }
    if (std::isfinite(std::ranges::max(row))) all.insert(all.end(), row.begin(), row.end());
  }
  return all;
}

}  // namespace

Groups FormGroups(std::span<const double> logs, std::span<const double> weights, int fewest,
                  int most) {
  const Points points = ColumnPoints(logs, weights.size());
  const Judges judges(logs, weights);
  std::vector<int> weighted;
  for (size_t m = 0; m < weights.size(); ++m) {
    if (weights[m] > 0) weighted.push_back(m);
  }
  Groups groups;
  std::vector<Cluster> clusters = {Examine(std::move(weighted), points, judges)};
  for (;;) {
    const bool by_length = std::ssize(clusters) < fewest;
    const auto next = std::ranges::max_element(
        clusters, {}, by_length ? &Cluster::squared_length : &Cluster::information);
    if (next->middle == 0 || (!by_length && next->information < kLeastInformation)) break;
    groups.too_coarse = std::ssize(clusters) == most;
    if (groups.too_coarse) break;
    const std::vector<int> members = std::move(next->members);
    const auto middle = members.begin() + next->middle;
    *next = Examine({middle, members.end()}, points, judges);
    clusters.insert(next, Examine({members.begin(), middle}, points, judges));
  }

  Points centres{points.dimensions, std::vector<float>(clusters.size() * points.dimensions)};
  for (Cluster& cluster : clusters) {
    const std::span<float> centre = centres[groups.size()];
    double total = 0;
    for (const int m : cluster.members) total += weights[m];
    for (const int m : cluster.members) {
      for (size_t i = 0; i < centre.size(); ++i) centre[i] += weights[m] / total * points[m][i];
    }
    groups.prior_weights.push_back(total);
    groups.members.push_back(std::move(cluster.members));
  }
  for (int i = 0; i < groups.size() * groups.size(); ++i) {
    groups.squared_distances.push_back(
        centres.SquaredDistance(i / groups.size(), i % groups.size()));
  }
  groups.logs = GroupLogs(logs, weights, groups);
  return groups;
}

}  // namespace thaw::many
