#include "worker/stages/manifold/propagation.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <random>

#include "worker/stages/particles/intake.h"

namespace thaw::manifold {
namespace {

constexpr double kAnchorNats = 110;
constexpr double kSuppressed = 1e-20;
constexpr float kLeastUsualLikeness = 0.4F;

// The places' histogram in one or two dimensions.
std::vector<double> Histogram(std::span<const Portrait> portraits, std::span<const Labelling> all) {
  const int bins = all.size() == 1 ? 50 : 16;
  std::vector<double> counts(all.size() == 1 ? bins : bins * bins);
  for (size_t d = 0; d < portraits.size(); ++d) {
    if (all[0].labels[d].state < 0) continue;
    for (size_t i = 0; i < portraits[d].rows.size(); ++i) {
      int cell = 0;
      for (const Labelling& labelling : all) {
        const float at = (labelling.labels[d].PlaceOf(portraits[d], i) + 1) * bins / 2;
        cell = std::isnan(at) || cell < 0 ? -1 : cell * bins + std::clamp<int>(at, 0, bins - 1);
      }
      if (cell >= 0) ++counts[cell];
    }
  }
  return counts;
}

double Nrmse(std::span<const double> counts, std::span<const double> reference) {
  double errors = 0, squares = 1e-30;
  for (size_t i = 0; i < counts.size(); ++i) {
    errors += std::pow(counts[i] - reference[i], 2);
    squares += std::pow(reference[i], 2);
  }
  return std::sqrt(errors / squares);
}

}  // namespace

Propagation::Propagation(std::span<const Portrait> portraits, Graph graph,
                         std::span<const Advice> advice, const BeliefSettings& settings)
    : portraits_(portraits),
      advice_(advice.begin(), advice.end()),
      settings_(settings),
      states_(2 * portraits[0].movies.size()),
      usable_(portraits.size(), std::vector<double>(states_)),
      dropped_(portraits.size()) {
  for (size_t d = 0; d < portraits.size(); ++d) {
    for (int s = 0; s < states_; ++s)
      usable_[d][s] = portraits[d].movies[s / 2].usable ? 1 : kSuppressed;
  }
  for (const Advice& one : advice) {
    for (int s = 0; s < states_; ++s) {
      if (one.movie != 0 && s / 2 != one.state() / 2) continue;
      usable_[one.direction][s] = one.role == Advice::kReject ? kSuppressed : 1;
    }
  }
  for (size_t d = 0; d < portraits.size(); ++d) dropped_[d] = std::ranges::max(usable_[d]) < 1;
  for (int e = 0; e < std::ssize(graph.edges); ++e) {
    if (dropped_[graph.edges[e].first] || dropped_[graph.edges[e].second]) continue;
    graph_.edges.push_back(std::move(graph.edges[e]));
    graph_.near_edges += e < graph.near_edges;
    if (!graph.likeness.empty()) graph_.likeness.push_back(std::move(graph.likeness[e]));
  }
}

Propagation::Priors Propagation::PriorsAfter(const Labelling* first) const {
  Priors priors = usable_;
  for (size_t d = 0; d < priors.size(); ++d) {
    const std::vector<Movie>& movies = portraits_[d].movies;
    for (int s = 0; s < states_; ++s) {
      priors[d][s] *= std::pow(movies[s / 2].strength, 0.25);
      // A view that is blind to the first motion chose at random, and maybe chose the second.
      if (first == nullptr || !first->labels[d].sees()) continue;
      const int taken = first->labels[d].state / 2;
      const std::vector<float>& novelties = movies[taken].novelties;
      if (s / 2 == taken) priors[d][s] *= kSuppressed;
      if (s / 2 != taken && !novelties.empty())
        priors[d][s] *= std::pow(novelties[s / 2], 3) + 1e-6;
    }
  }
  return priors;
}

void Propagation::AddAnchors(const Priors& priors, Labelling& anchors) const {
  const int count = priors.size();
  std::vector<int> parents(count);
  std::iota(parents.begin(), parents.end(), 0);
  const auto root = [&](int node) {
    while (parents[node] != node) node = parents[node] = parents[parents[node]];
    return node;
  };
  // A state's support from a neighbour is its best match there.
  Priors support(count, std::vector<double>(states_));
  std::vector<int> neighbours(count);
  for (int e = 0; e < std::ssize(graph_.edges); ++e) {
    const Edge& edge = graph_.edges[e];
    parents[root(edge.first)] = root(edge.second);
    if (e >= graph_.near_edges) continue;
    ++neighbours[edge.first];
    ++neighbours[edge.second];
    for (int a = 0; a < states_; ++a) {
      double forward = 0, backward = 0;
      for (int b = 0; b < states_; ++b) {
        forward = std::max(forward, edge.potentials[a * states_ + b]);
        backward = std::max(backward, edge.potentials[b * states_ + a]);
      }
      support[edge.first][a] += std::log(forward);
      support[edge.second][a] += std::log(backward);
    }
  }
  struct Candidate {
    double score = -INFINITY;
    int direction = 0, state = 0;
  };
  std::map<int, Candidate> best;  // By component.
  for (int d = 0; d < count; ++d) {
    for (int s = 0; s < states_ && !dropped_[d]; s += 2) {
      double score = std::log(priors[d][s] * portraits_[d].movies[s / 2].strength);
      // HOGs alone would favour a faint copy as much as the motion.
      if (!graph_.likeness.empty()) score += support[d][s] / std::max(neighbours[d], 3);
      if (anchors.labels[d].anchor != Label::kNone) score = INFINITY;
      if (Candidate& held = best[root(d)]; score > held.score) held = {score, d, s};
    }
  }
  anchors.components = best.size();
  for (const auto& [component, chosen] : best) {
    Label& label = anchors.labels[chosen.direction];
    if (label.anchor == Label::kNone) label = {.state = chosen.state, .anchor = Label::kAutomatic};
  }
}

Labelling Propagation::Spread(Priors priors, Labelling labelling,
                              const BeliefSettings& settings) const {
  std::vector<Label>& labels = labelling.labels;
  for (size_t d = 0; d < labels.size(); ++d) {
    if (labels[d].anchor != Label::kNone) priors[d][labels[d].state] = std::exp(kAnchorNats);
  }
  const Beliefs beliefs = Propagate(graph_.edges, priors, settings);
  labelling.sweeps = beliefs.sweeps;
  labelling.converged = beliefs.converged;
  for (size_t d = 0; d < labels.size(); ++d) {
    if (dropped_[d]) continue;
    const auto best = std::ranges::max_element(beliefs.of_node[d]);
    if (labels[d].anchor == Label::kNone) labels[d].state = best - beliefs.of_node[d].begin();
    labels[d].belief = beliefs.of_node[d][labels[d].state];
  }
  MeasureAgreement(labels);
  return labelling;
}

void Propagation::MeasureAgreement(std::vector<Label>& labels) const {
  std::vector<int> neighbours(labels.size());
  for (int e = 0; e < graph_.near_edges && !graph_.likeness.empty(); ++e) {
    const Edge& edge = graph_.edges[e];
    const int pair = labels[edge.first].state * states_ + labels[edge.second].state;
    for (const int d : {edge.first, edge.second}) {
      labels[d].agreement += (graph_.likeness[e][pair] - labels[d].agreement) / ++neighbours[d];
    }
  }
  // Neighbours that lie far apart see even the same motion differently.
  std::vector<float> sorted(labels.size());
  std::ranges::transform(labels, sorted.begin(), &Label::agreement);
  std::ranges::sort(sorted);
  const float usual = std::max(kLeastUsualLikeness, sorted[sorted.size() * 3 / 4]);
  for (size_t d = 0; d < labels.size(); ++d) {
    labels[d].agreement = std::min(1.0F, labels[d].agreement / usual);
    if (neighbours[d] > 0 || dropped_[d]) continue;
    // Alone, it has only its eigenvalue to go by. Noise reaches a strength of about 1.5.
    const Movie& movie = portraits_[d].movies[labels[d].state / 2];
    labels[d].agreement = movie.change.empty() ? 1 : std::max(0.0F, 1 - 1.5F / movie.strength);
  }
}

std::vector<Labelling> Propagation::Run(int coordinates) const {
  std::vector<Labelling> found;
  double strengths[2] = {};
  bool anchored = false;
  for (int c = 0; c < coordinates; ++c) {
    Labelling anchors{std::vector<Label>(portraits_.size())};
    Priors priors = PriorsAfter(c == 0 ? nullptr : found.data());
    for (const Advice& one : advice_) {
      anchored |= one.role != Advice::kReject;
      if (one.role == c)
        anchors.labels[one.direction] = {.state = one.state(), .anchor = Label::kUsers};
      if (one.role == Advice::kSecond && c == 0) {
        for (const int s : {one.state(), one.state() ^ 1}) priors[one.direction][s] *= kSuppressed;
      }
    }
    AddAnchors(priors, anchors);
    found.push_back(Spread(std::move(priors), std::move(anchors), settings_));
    for (size_t d = 0; d < portraits_.size(); ++d) {
      const Label& label = found[c].labels[d];
      if (!label.sees()) continue;
      strengths[c] += portraits_[d].movies[label.state / 2].strength * portraits_[d].rows.size();
    }
  }
  if (!anchored && strengths[1] > strengths[0]) std::swap(found[0], found[1]);
  return found;
}

std::vector<Trial> Propagation::Trials(std::span<const Labelling> found, int count,
                                       uint64_t seed) const {
  const std::vector<double> reference = Histogram(portraits_, found);
  // Labels settle long before the messages do.
  BeliefSettings settings = settings_;
  settings.tolerance = 0.02 * graph_.edges.size() + 1e-4;
  settings.most_sweeps = 30;
  std::vector<Trial> trials(count);
#pragma omp parallel for schedule(dynamic)
  for (int t = 0; t < count; ++t) {
    std::seed_seq sequence{seed, seed >> 32, static_cast<uint64_t>(t)};
    std::mt19937_64 random(sequence);
    std::vector<Labelling> again;
    for (size_t c = 0; c < found.size(); ++c) {
      const std::vector<Label>& labels = found[c].labels;
      std::vector<int64_t> seeing;
      for (size_t d = 0; d < labels.size(); ++d) {
        if (labels[d].sees()) seeing.push_back(d);
      }
      Labelling anchors{std::vector<Label>(labels.size())};
      const int drawn = std::clamp<int>(seeing.size() / 3, 1, kTrialAnchors);
      for (const int64_t d : particles::Draw(seeing, drawn, random)) {
        anchors.labels[d] = {.state = labels[d].state, .anchor = Label::kAutomatic};
      }
      again.push_back(
          Spread(PriorsAfter(c == 0 ? nullptr : again.data()), std::move(anchors), settings));
      const auto same = [&](int64_t d) { return again[c].labels[d].state == labels[d].state; };
      trials[t].same[c] = std::ranges::count_if(seeing, same) / std::max<double>(seeing.size(), 1);
    }
    trials[t].nrmse = Nrmse(Histogram(portraits_, again), reference);
  }
  return trials;
}

}  // namespace thaw::manifold
