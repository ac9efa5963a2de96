#pragma once

// The likelihood matrix of many models, while it is being filled in. Every particle is searched
// against the landmarks. The other models form patches, and a patch is searched only for the
// particles whose posterior over the models would otherwise be too wrong.
//
// Searches of different models crop the images differently, which moves all of a particle's values
// by up to a nat or so. So each patch is searched with its nearest landmarks, and levelled on them.
//
// The error is the Kullback–Leibler divergence from the posterior that a full search would give,
// which is about half the posterior mean of the log-likelihood's variance. A first round of
// searches, the trial, measures how that variance compares with the predicted one.

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "worker/stages/many/kriging.h"
#include "worker/stages/pack.h"

namespace thaw::many {

// Some particles against one patch.
struct Search {
  int64_t patch = 0;
  std::vector<int64_t> rows;  // Ascending.
  std::vector<double> logs;   // Rows × ModelsToSearch, once it is done.
};
THAW_FIELDS(Search, patch, rows, logs)

struct Trial {
  double measured_nats = 0;  // The median divergence within a patch, the search's own included.
  double variance_factor = 1;
};

class Patchwork {
 public:
  // `landmark_logs` is particles × landmarks, with NaN for a particle left out. The search's own
  // divergence is `search_error_nats`.
  Patchwork(const Points& points, std::vector<int> landmarks, std::vector<double> landmark_logs,
            int models_per_search, double search_error_nats);

  std::vector<int> ModelsToSearch(int patch) const;

  std::vector<Search> PlanTrial() const;
  // Call it before Add.
  Trial LearnFrom(std::span<const Search> trial);
  void Add(std::span<const Search> searches);

  // The mean over the particles.
  double ExpectedErrorNats() const;
  // The fewest searches that should bring that down to the target.
  std::vector<Search> PlanSearches(double target_nats) const;

  // Particles × models.
  std::vector<double> Matrix() const;

 private:
  static constexpr int kAnchors = 2;

  struct Row {
    std::vector<double> logs, variances, posterior;
  };
  // What one particle's error owes to one patch.
  struct Doubt {
    float error_nats, probability;
    int patch;
    int64_t row;
  };

  Row Estimate(int64_t row) const;
  // Of the patch's own models, for the search's row number `index`.
  std::vector<double> Levelled(const Search& search, size_t index) const;
  // In the order of the rows. It leaves out those with neither much error nor probability.
  std::vector<Doubt> Doubts() const;

  int models_;
  std::vector<int> landmarks_;
  Kriging kriging_;
  std::vector<double> landmark_logs_;
  std::vector<int64_t> rows_;  // That were not left out.
  std::vector<std::vector<int>> patches_;
  std::vector<std::array<int, kAnchors>> anchors_;  // By patch: places among the landmarks.
  double search_error_nats_;
  double variance_factor_ = 1;
  // By row: each patch that was searched, with its models' log-likelihoods.
  std::vector<std::vector<std::pair<int, std::vector<double>>>> searched_;
};

}  // namespace thaw::many
