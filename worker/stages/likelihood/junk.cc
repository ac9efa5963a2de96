#include "worker/stages/likelihood/junk.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace thaw::likelihood {
namespace {

// Rungs double from this level. Junk starts no lower than the third of those, and at four times
// the typical one.
constexpr double kLowestLevel = 0.0125;
constexpr int kLowestJunkRung = 3;
constexpr double kTypicalQuantile = 0.25;
constexpr double kNeededNats = 5;
constexpr int kIterations = 60;
constexpr size_t kMostValues = 1e6;  // Of the matrix, in the sample that is fitted.
constexpr double kNegligible = 1e-100;

double LevelOf(int rung) { return rung == 0 ? 0 : std::ldexp(kLowestLevel, rung - 1); }

void Normalise(auto& values) {
  const double total = std::reduce(values.begin(), values.end());
  for (double& value : values) value /= total;
}

double Weighed(const auto& a, const auto& b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

// A particle's likelihoods, on a scale where none overflows.
struct JunkMixture::Row {
  explicit Row(const Evidence& particle) : log_unit(std::ranges::max(particle.log_likelihood)) {
    for (const double value : particle.log_likelihood) models.push_back(std::exp(value - log_unit));
    for (int rung = 0; rung < kRungs; ++rung) {
      parts[rung] = particle.misfit.LogLikelihood(LevelOf(rung));
    }
    parts[kNoise] = parts[0] - log_unit;
    const double largest = std::ranges::max(parts);
    for (double& part : parts) part = std::exp(part - largest) + kNegligible;
  }

  double log_unit;  // Of `models`.
  std::vector<double> models;
  Weights parts{};  // Each rung's multiplies the models'.
};

JunkMixture::JunkMixture(std::span<const Evidence> particles)
    : populations_(particles.front().log_likelihood.size(), 1) {
  const size_t count = std::min(particles.size(), kMostValues / (populations_.size() + kRungs));
  std::vector<Row> rows;
  rows.reserve(count);
  for (size_t i = 0; i < count; ++i) rows.emplace_back(particles[i * particles.size() / count]);
  Normalise(populations_);
  junk_populations_ = populations_;
  // Faint particles cannot move the weights, which then say that they are clean.
  weights_.fill(1);
  weights_[0] = 2 * kRungs;
  Normalise(weights_);
  FitAll(rows, false);

  double left = kTypicalQuantile * (1 - weights_[kNoise]);
  while (typical_rung_ + 1 < kRungs && (left -= weights_[typical_rung_]) > 0) ++typical_rung_;
  first_junk_rung_ = std::clamp(typical_rung_ + 2, kLowestJunkRung, kRungs);
  DropNeedlessJunk(rows);
  if (share() > 0) FitAll(rows, true);
}

JunkMixture::Weights JunkMixture::Terms(const Row& row) const {
  const double clean = Weighed(populations_, row.models),
               junk = Weighed(junk_populations_, row.models);
  Weights terms = row.parts;
  for (int rung = 0; rung < kRungs; ++rung) terms[rung] *= rung < first_junk_rung_ ? clean : junk;
  return terms;
}

// Expectation–maximisation. Each model has half a particle to start with.
void JunkMixture::FitAll(std::span<const Row> rows, bool junk_has_own_populations) {
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    Weights counts{};
    std::vector<double> clean(populations_.size()), junk(populations_.size());
    for (const Row& row : rows) {
      const Weights terms = Terms(row);
      const double inverse = 1 / Weighed(terms, weights_);
      double clean_factor = 0, junk_factor = 0;
      for (int part = 0; part <= kNoise; ++part) {
        counts[part] += terms[part] * weights_[part] * inverse;
        if (part == kNoise) break;
        (part < first_junk_rung_ ? clean_factor : junk_factor) +=
            row.parts[part] * weights_[part] * inverse;
      }
      for (size_t model = 0; model < clean.size(); ++model) {
        clean[model] += clean_factor * row.models[model];
        junk[model] += junk_factor * row.models[model];
      }
    }
    weights_ = counts;
    for (size_t model = 0; model < clean.size(); ++model) {
      populations_[model] = populations_[model] * clean[model] + 0.5;
      junk_populations_[model] = junk_populations_[model] * junk[model] + 0.5;
    }
    Normalise(weights_), Normalise(populations_), Normalise(junk_populations_);
    if (!junk_has_own_populations) junk_populations_ = populations_;
  }
}

// The rungs most like particles are tried first.
void JunkMixture::DropNeedlessJunk(std::span<const Row> rows) {
  std::vector<Weights> all_terms(rows.size());
  std::ranges::transform(rows, all_terms.begin(), [&](const Row& row) { return Terms(row); });
  const auto refit = [&](Weights& weights) {
    for (int iteration = 0; iteration < kIterations / 2; ++iteration) {
      Weights gains{};
      for (const Weights& terms : all_terms) {
        const double inverse = 1 / Weighed(terms, weights);
        for (int part = 0; part <= kNoise; ++part) gains[part] += terms[part] * inverse;
      }
      for (int part = 0; part <= kNoise; ++part) weights[part] *= gains[part] / rows.size();
    }
    double nats = 0;
    for (const Weights& terms : all_terms) nats += std::log(Weighed(terms, weights));
    return nats;
  };
  const double with_all = refit(weights_);
  for (int part = first_junk_rung_; part <= kNoise; ++part) {
    Weights without = weights_;
    without[part] = 0;
    if (refit(without) > with_all - kNeededNats) weights_ = without;
  }
}

double JunkMixture::share() const {
  return std::reduce(weights_.begin() + first_junk_rung_, weights_.end());
}

double JunkMixture::typical_misfit() const { return LevelOf(typical_rung_); }

JunkMixture::Verdict JunkMixture::Judge(const Evidence& particle) const {
  const Row row(particle);
  const Weights terms = Terms(row);
  double clean_factor = kNegligible * kNegligible, junk = 0;
  for (int part = 0; part <= kNoise; ++part) {
    if (part < first_junk_rung_) {
      clean_factor += weights_[part] * row.parts[part];
    } else {
      junk += weights_[part] * terms[part];
    }
  }
  return {row.log_unit + std::log(junk / clean_factor), junk / Weighed(terms, weights_)};
}

}  // namespace thaw::likelihood
