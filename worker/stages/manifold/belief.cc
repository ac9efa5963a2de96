#include "worker/stages/manifold/belief.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace thaw::manifold {
namespace {

void Normalise(std::span<double> values) {
  const double factor = 1 / std::reduce(values.begin(), values.end());
  for (double& value : values) value *= factor;
}

// Message 2e goes along edge e to its second node, and message 2e + 1 to its first.
class Network {
 public:
  Network(std::span<const Edge> edges, const std::vector<std::vector<double>>& priors,
          bool max_product)
      : edges_(edges),
        priors_(priors),
        max_product_(max_product),
        states_(priors[0].size()),
        incoming_(priors.size()),
        messages_(2 * edges.size() * states_, 1.0 / states_) {
    for (size_t e = 0; e < edges.size(); ++e) {
      incoming_[edges[e].second].push_back(2 * e);
      incoming_[edges[e].first].push_back(2 * e + 1);
    }
  }

  std::span<const int> Incoming(int node) const { return incoming_[node]; }
  int Sender(int message) const {
    return message % 2 == 0 ? edges_[message / 2].first : edges_[message / 2].second;
  }
  const double* Message(int message) const { return &messages_[message * states_]; }

  // Multiplies a belief by a message.
  void Absorb(int message, std::vector<double>& belief) const {
    std::transform(belief.begin(), belief.end(), Message(message), belief.begin(),
                   std::multiplies());
  }

  std::vector<double> Belief(int node) const {
    constexpr int kSafeProducts = 8;
    std::vector<double> belief = priors_[node];
    int count = 0;
    for (const int message : incoming_[node]) {
      Absorb(message, belief);
      if (++count % kSafeProducts == 0) Normalise(belief);
    }
    Normalise(belief);
    return belief;
  }

  // Updates the node's messages, and returns their total change.
  double Send(int node, double damping) {
    const std::vector<double> belief = Belief(node);
    std::vector<double> fresh(states_);
    double change = 0;
    for (const int back : incoming_[node]) {
      const double* potentials = edges_[back / 2].potentials.data();
      const int own_step = back % 2 == 0 ? 1 : states_, their_step = states_ + 1 - own_step;
      std::ranges::fill(fresh, 0);
      for (int own = 0; own < states_; ++own) {
        const double weight = belief[own] / Message(back)[own], *line = potentials + own * own_step;
        for (int theirs = 0; theirs < states_; ++theirs) {
          const double term = weight * line[theirs * their_step];
          fresh[theirs] = max_product_ ? std::max(fresh[theirs], term) : fresh[theirs] + term;
        }
      }
      Normalise(fresh);
      double* message = &messages_[(back ^ 1) * states_];
      for (int state = 0; state < states_; ++state) {
        const double step = (1 - damping) * (fresh[state] - message[state]);
        message[state] = damping * message[state] + (1 - damping) * fresh[state];
        change += std::abs(step);
      }
    }
    return change;
  }

 private:
  std::span<const Edge> edges_;
  const std::vector<std::vector<double>>& priors_;
  bool max_product_;
  int states_;
  std::vector<std::vector<int>> incoming_;
  std::vector<double> messages_;
};

// The odds of the best state against all the others.
double Sureness(const std::vector<double>& belief) {
  const auto best = std::ranges::max_element(belief);
  return *best / (std::reduce(belief.begin(), best) + std::reduce(best + 1, belief.end()) + 1e-300);
}

// Undamped, since there are no earlier messages to keep. Returns the order of the nodes.
std::vector<int> FirstSweep(Network& network, std::vector<std::vector<double>> beliefs) {
  std::vector<double> sureness(beliefs.size());
  std::ranges::transform(beliefs, sureness.begin(), Sureness);
  std::vector<int> order(beliefs.size());
  for (int& node : order) {
    node = std::ranges::max_element(sureness) - sureness.begin();
    sureness[node] = -1;
    network.Send(node, 0);
    for (const int back : network.Incoming(node)) {
      const int other = network.Sender(back);
      if (sureness[other] < 0) continue;
      network.Absorb(back ^ 1, beliefs[other]);
      Normalise(beliefs[other]);
      sureness[other] = Sureness(beliefs[other]);
    }
  }
  return order;
}

}  // namespace

Beliefs Propagate(std::span<const Edge> edges, const std::vector<std::vector<double>>& priors,
                  const BeliefSettings& settings) {
  Network network(edges, priors, settings.max_product);
  const std::vector<int> order = FirstSweep(network, priors);
  Beliefs beliefs{.of_node = priors, .sweeps = 1};
  for (; !beliefs.converged && beliefs.sweeps < settings.most_sweeps; ++beliefs.sweeps) {
    double change = 0;
    for (const int node : order) change += network.Send(node, settings.damping);
    beliefs.converged = change < settings.tolerance;
  }
  for (const int node : order) beliefs.of_node[node] = network.Belief(node);
  return beliefs;
}

}  // namespace thaw::manifold
