#include "worker/stages/many/patchwork.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "worker/stages/sampling/diagnostics.h"

namespace thaw::many {
namespace {

// The trial takes the patches that hold most of the particles, and particles that may be in them.
constexpr size_t kTrialPatches = 2;
constexpr size_t kTrialParticles = 96;
constexpr double kTrialProbability = 0.2;  // Of the largest for that patch.
// A search that loses a peak says nothing of the interpolation, so the worst misses do not count.
constexpr double kTrialKeptShare = 0.9;
// The mean of that share of a χ² with two degrees of freedom, over the mean of the whole.
constexpr double kKeptMeanShare = 0.74;
constexpr double kLeastVarianceFactor = 0.15;
// Preparing a patch costs as much as searching hundreds of particles, so one that owes less than
// this share of an even part of the target is left.
constexpr double kWorthwhileShare = 0.2;
// The search gives a model this far behind the best about twice the variance.
constexpr double kRoughNats = 4;
constexpr double kNegligible = 1e-6;

}  // namespace

Patchwork::Patchwork(const Points& points, std::vector<int> landmarks,
                     std::vector<double> landmark_logs, int models_per_search,
                     double search_error_nats)
    : models_(points.size()),
      landmarks_(std::move(landmarks)),
      kriging_(points, landmarks_),
      landmark_logs_(std::move(landmark_logs)),
      search_error_nats_(search_error_nats),
      searched_(landmark_logs_.size() / landmarks_.size()) {
  for (size_t row = 0; row < searched_.size(); ++row) {
    if (!std::isnan(landmark_logs_[row * landmarks_.size()])) rows_.push_back(row);
  }
  std::vector<int> others(models_);
  std::iota(others.begin(), others.end(), 0);
  std::erase_if(others, [&](int model) { return std::ranges::count(landmarks_, model) > 0; });
  patches_ = CompactGroups(points, std::move(others), models_per_search - kAnchors);
  for (const std::vector<int>& patch : patches_) {
    std::vector<std::pair<double, int>> distances(landmarks_.size());
    for (int place = 0; place < std::ssize(landmarks_); ++place) {
      distances[place].second = place;
      for (const int m : patch)
        distances[place].first += points.SquaredDistance(m, landmarks_[place]);
    }
    std::ranges::sort(distances);
    anchors_.push_back({distances[0].second, distances[1].second});
  }
}

std::vector<int> Patchwork::ModelsToSearch(int patch) const {
  std::vector<int> models = patches_[patch];
  for (const int place : anchors_[patch]) models.push_back(landmarks_[place]);
  return models;
}

std::vector<double> Patchwork::Levelled(const Search& search, size_t index) const {
  const size_t size = patches_[search.patch].size();
  const auto found = std::span(search.logs).subspan(index * (size + kAnchors), size + kAnchors);
  const double best = std::ranges::max(found);
  double offset = 0;
  double total = 0;
  for (int i = 0; i < kAnchors; ++i) {
    const double known =
        landmark_logs_[search.rows[index] * landmarks_.size() + anchors_[search.patch][i]];
    const double weight = 1 / (1 + std::pow((best - found[size + i]) / kRoughNats, 2));
    offset += weight * (known - found[size + i]);
    total += weight;
  }
  std::vector<double> logs(found.begin(), found.begin() + size);
  for (double& log : logs) log += offset / total;
  return logs;
}

Patchwork::Row Patchwork::Estimate(int64_t row) const {
  const std::vector<double> zeros(models_);
  Row own{zeros, zeros, zeros};
  kriging_.Predict(std::span(landmark_logs_).subspan(row * landmarks_.size(), landmarks_.size()),
                   own.logs, own.variances);
  // The mean of a likelihood whose logarithm is uncertain, so that no model is favoured for being
  // known better.
  for (int m = 0; m < models_; ++m) {
    own.variances[m] *= variance_factor_;
    own.logs[m] += own.variances[m] / 2;
  }
  for (const auto& [patch, logs] : searched_[row]) {
    for (size_t i = 0; i < logs.size(); ++i) {
      own.logs[patches_[patch][i]] = logs[i];
      own.variances[patches_[patch][i]] = 0;
    }
  }
  const double best = std::ranges::max(own.logs);
  for (int m = 0; m < models_; ++m) own.posterior[m] = std::exp(own.logs[m] - best);
  const double total = std::reduce(own.posterior.begin(), own.posterior.end());
  for (double& probability : own.posterior) probability /= total;
  return own;
}

std::vector<Patchwork::Doubt> Patchwork::Doubts() const {
  std::vector<std::vector<Doubt>> by_row(rows_.size());
#pragma omp parallel for schedule(dynamic, 64)
  for (size_t i = 0; i < rows_.size(); ++i) {
    const Row own = Estimate(rows_[i]);
    for (int patch = 0; patch < std::ssize(patches_); ++patch) {
      Doubt doubt{0, 0, patch, rows_[i]};
      for (const int model : patches_[patch]) {
        doubt.error_nats += own.posterior[model] * own.variances[model] / 2;
        doubt.probability += own.posterior[model];
      }
      if (doubt.error_nats + doubt.probability > kNegligible) by_row[i].push_back(doubt);
    }
  }
  std::vector<Doubt> all;
  for (const std::vector<Doubt>& some : by_row) all.insert(all.end(), some.begin(), some.end());
  return all;
}

std::vector<Search> Patchwork::PlanTrial() const {
  const std::vector<Doubt> doubts = Doubts();
  std::vector<double> totals(patches_.size()), largest(patches_.size());
  for (const Doubt& doubt : doubts) {
    totals[doubt.patch] += doubt.probability;
    largest[doubt.patch] = std::max<double>(largest[doubt.patch], doubt.probability);
  }
  std::vector<Search> trial;
  while (trial.size() < kTrialPatches && std::ranges::max(totals) > 0) {
    const int patch = std::ranges::max_element(totals) - totals.begin();
    totals[patch] = 0;
    std::vector<int64_t> rows;
    for (const Doubt& doubt : doubts) {
      if (doubt.patch == patch && doubt.probability >= kTrialProbability * largest[patch]) {
        rows.push_back(doubt.row);
      }
    }
    Search& search = trial.emplace_back(Search{patch});
    const size_t count = std::min(kTrialParticles, rows.size());
    for (size_t i = 0; i < count; ++i) search.rows.push_back(rows[i * rows.size() / count]);
  }
  return trial;
}

Trial Patchwork::LearnFrom(std::span<const Search> trial) {
  // Even with nothing to interpolate, there is the variance of two searches, for the models and
  // again for the anchors.
  const double noise = 4 * search_error_nats_ * (1 + 1.0 / kAnchors);
  struct Test {
    double measured = 0, predicted = 0;  // Variances.
  };
  std::vector<Test> tests;
  std::vector<double> divergences;
  for (const Search& search : trial) {
    const std::vector<int>& models = patches_[search.patch];
    for (size_t i = 0; i < search.rows.size(); ++i) {
      const Row own = Estimate(search.rows[i]);
      const std::vector<double> found = Levelled(search, i);
      Test test;
      double total = 0;
      for (size_t j = 0; j < models.size(); ++j) {
        const int m = models[j];
        const double miss = found[j] - own.logs[m];
        // For the particles that are this model, it is higher by the variance.
        const double expected = own.variances[m] * (1 + own.variances[m] / 4);
        test.measured += own.posterior[m] * miss * miss;
        test.predicted += own.posterior[m] * expected;
        total += own.posterior[m];
      }
      tests.push_back({test.measured / total, test.predicted / total});
      divergences.push_back(test.measured / total / 2);
    }
  }
  if (tests.empty()) return {};
  std::ranges::stable_sort(
      tests, {}, [&](const Test& test) { return test.measured / (test.predicted + noise); });
  Test sum{0, kNegligible};
  for (const Test& test : std::span(tests).first(std::ceil(kTrialKeptShare * tests.size()))) {
    sum.measured += test.measured / kKeptMeanShare - noise;
    sum.predicted += test.predicted;
  }
  variance_factor_ = std::max(sum.measured / sum.predicted, kLeastVarianceFactor);
  return {sampling::Quantile(divergences, 0.5), variance_factor_};
}

void Patchwork::Add(std::span<const Search> searches) {
  for (const Search& search : searches) {
    for (size_t i = 0; i < search.rows.size(); ++i) {
      searched_[search.rows[i]].emplace_back(search.patch, Levelled(search, i));
    }
  }
}

double Patchwork::ExpectedErrorNats() const {
  double total = 0;
  for (const Doubt& doubt : Doubts()) total += doubt.error_nats;
  return total / rows_.size();
}

std::vector<Search> Patchwork::PlanSearches(double target_nats) const {
  std::vector<Doubt> doubts = Doubts();
  std::ranges::stable_sort(doubts, {}, &Doubt::error_nats);
  const double allowed = target_nats * rows_.size();
  std::map<int, std::pair<double, std::vector<int64_t>>> by_patch;
  for (double left = 0; const Doubt& doubt : doubts) {
    left += doubt.error_nats;
    if (left <= allowed) continue;
    by_patch[doubt.patch].first += doubt.error_nats;
    by_patch[doubt.patch].second.push_back(doubt.row);
  }
  std::vector<Search> searches;
  for (auto& [patch, owed] : by_patch) {
    if (owed.first < kWorthwhileShare * allowed / patches_.size()) continue;
    std::ranges::sort(owed.second);
    searches.push_back({patch, std::move(owed.second)});
  }
  return searches;
}

std::vector<double> Patchwork::Matrix() const {
  std::vector<double> matrix(searched_.size() * models_, NAN);
#pragma omp parallel for
  for (size_t i = 0; i < rows_.size(); ++i) {
    std::ranges::copy(Estimate(rows_[i]).logs, matrix.begin() + rows_[i] * models_);
  }
  return matrix;
}

}  // namespace thaw::many
