#pragma once

// Chooses in every direction the movie and the sense that show the first motion, and then the
// second. Each connected part of the graph that the user gave no anchor gets one: the movie that is
// strongest and best matched by its neighbours.

#include <span>
#include <vector>

#include "worker/stages/manifold/advice.h"
#include "worker/stages/manifold/graph.h"

namespace thaw::manifold {

struct Label {
  enum Anchor : int32_t { kNone, kAutomatic, kUsers };

  // From 1, and negative if reversed; 0 if there is none.
  int SignedMovie() const { return state < 0 ? 0 : (state / 2 + 1) * (1 - 2 * (state % 2)); }
  // The direction's embedded particle along the chosen movie. There must be one.
  float PlaceOf(const Portrait& portrait, int particle) const {
    return portrait.movies[state / 2].places[particle] * (1 - 2 * (state % 2));
  }
  bool sees() const { return agreement >= 0.4F; }

  int32_t state = -1;  // As in graph.h.
  float belief = 0;
  // The mean likeness to the neighbours' choices, whose noise is independent, over that of a good
  // direction. Without images of the change, it is 1 for any usable movie.
  float agreement = 0;
  Anchor anchor = kNone;
};

struct Labelling {
  std::vector<Label> labels;  // By direction.
  int components = 0;
  int sweeps = 0;
  bool converged = false;
};
THAW_FIELDS(Labelling, labels, components, sweeps, converged)

// The paper's test: the propagation again, from a few of its own results as the only anchors.
struct Trial {
  // For each coordinate, the share of the directions that see it and that get the same state.
  double same[2] = {};
  double nrmse = 0;  // Of the directions' summed histogram of places, against the original's.
};

class Propagation {
 public:
  static constexpr int kTrialAnchors = 10;  // Or a third of the directions, if that is fewer.

  // The portraits must outlive this.
  Propagation(std::span<const Portrait> portraits, Graph graph, std::span<const Advice> advice,
              const BeliefSettings& settings);

  // One for each coordinate. Without the user's anchors, the stronger motion comes first.
  std::vector<Labelling> Run(int coordinates) const;

  std::vector<Trial> Trials(std::span<const Labelling> found, int count, uint64_t seed) const;

 private:
  using Priors = std::vector<std::vector<double>>;

  // For the second coordinate, given the first.
  Priors PriorsAfter(const Labelling* first) const;
  // Labels hold the anchors, and nothing elsewhere.
  void AddAnchors(const Priors& priors, Labelling& anchors) const;
  Labelling Spread(Priors priors, Labelling anchors, const BeliefSettings& settings) const;
  void MeasureAgreement(std::vector<Label>& labels) const;

  std::span<const Portrait> portraits_;
  Graph graph_;  // Without the dropped directions' edges.
  std::vector<Advice> advice_;
  BeliefSettings settings_;
  int states_;
  Priors usable_;              // Nearly zero for a movie that is bad or rejected.
  std::vector<bool> dropped_;  // The directions that have no other.
};

}  // namespace thaw::manifold
