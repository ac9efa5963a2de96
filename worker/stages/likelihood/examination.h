#pragma once

// What one particle says about the assumptions that calibration is fitting.

#include <algorithm>
#include <span>
#include <vector>

#include "worker/compute/cpu/pose_search.h"
#include "worker/stages/likelihood/background.h"
#include "worker/stages/likelihood/band_limit.h"
#include "worker/stages/likelihood/misfit.h"
#include "worker/stages/likelihood/prior_fit.h"

namespace thaw::likelihood {

struct Observation {
  Particle particle;  // Without its image, and with the defocus found so far.
  HalfSpectrum spectrum;
};

// The slope of a log-likelihood, and minus its curvature.
struct Pull {
  double slope = 0;
  double information = 0;
};

// The residual of a drawn pose is unbiased noise, where that of the best pose is overfitted. So
// all is measured at a draw, unless said otherwise.
struct Finding {
  const Observation* observation = nullptr;
  std::vector<double> log_likelihood;  // Per model.
  ParticleDraws draws;
  double defocus_change_angstrom = 0;
  std::vector<double> residual_power;  // By shell, over the whole box.
  Residual in_footprint;
  DetailEvidence detail;
  // At the best pose, since draws avoid the cells that detail has refuted.
  DetailEvidence best_detail;
  Pull enlargement;  // Of the models.
  Leftover leftover;
};

template <class Value>
std::vector<Value> Each(std::span<const Finding> findings, Value Finding::* member) {
  std::vector<Value> values(findings.size());
  std::ranges::transform(findings, values.begin(), member);
  return values;
}

// A Newton step for the models' size, or 0 if the particles' own scatter could explain it. Once the
// size is known to be wrong, less evidence will do.
double ScaleStep(std::span<const Finding> findings, bool is_wrong);

// Thread-safe. All that it is given must outlive it.
class Examiner {
 public:
  Examiner(const Settings& settings, const Calibration& calibration, const Survey& survey,
           const ModelBlock& block, const search::Plan& plan);

  // The residual's power is averaged over this many draws.
  Finding Examine(const Observation& observation, uint64_t round, int noise_draws) const;

  const SliceFrequencies& background_frequencies() const { return background_frequencies_; }

 private:
  struct Match;

  void Search(search::Query query, Finding& finding, Hypothesis& best) const;
  Match Compare(const HalfSpectrum& image, const Ctf& ctf, const FrequencyLattice& lattice,
                const Hypothesis& hypothesis) const;
  Match CompareDraw(const HalfSpectrum& image, const Ctf& ctf, Hypothesis draw) const;
  std::vector<double> ResidualPower(HalfSpectrum image, const Match& match) const;
  DetailEvidence Detail(const Match& match) const;
  Pull Enlargement(const Match& match, const Ctf& ctf, const Hypothesis& hypothesis) const;
  Leftover LeftoverOf(const Match& match, const Ctf& ctf, const Pose& pose) const;

  const Settings& settings_;
  const Calibration& calibration_;
  const ModelBlock& block_;
  cpu::PoseSearcher searcher_;
  FrequencyLattice lattice_, first_lattice_;
  MisfitMeter meter_;
  SliceFrequencies background_frequencies_;
};

}  // namespace thaw::likelihood
