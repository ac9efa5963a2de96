#pragma once

// Loopy belief propagation on a pairwise Markov network. It is exact on trees.

#include <span>
#include <vector>

namespace thaw::manifold {

struct Edge {
  int first = 0, second = 0;
  std::vector<double> potentials;  // Positive, with the second node's state running fastest.
};

struct BeliefSettings {
  bool max_product = false;
  double damping = 0;       // The share of a message that an update keeps.
  double tolerance = 1e-4;  // Of the messages' total absolute change in a sweep.
  int most_sweeps = 300;
};

struct Beliefs {
  // By node, summing to 1: marginals, or max-marginals.
  std::vector<std::vector<double>> of_node;
  int sweeps = 0;
  bool converged = false;
};

// `priors` holds each node's potentials, all of one length. Nodes send their messages in turn. The
// first sweep always goes on with the node that is surest of its state, so what the anchors know
// spreads outward, and reaches doubtful nodes last.
Beliefs Propagate(std::span<const Edge> edges, const std::vector<std::vector<double>>& priors,
                  const BeliefSettings& settings);

}  // namespace thaw::manifold
