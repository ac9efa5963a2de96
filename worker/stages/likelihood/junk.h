#pragma once

// Junk, and states off the path, as parts of the mixture. An image is noise alone, or some model's
// projection plus random density. That density's power, over the projection's, is one of a ladder
// of levels. The low rungs are particles; far above the typical one, they are junk.

#include <array>
#include <span>
#include <vector>

#include "worker/stages/likelihood/misfit.h"

namespace thaw::likelihood {

struct Evidence {
  std::span<const double> log_likelihood;  // Per model.
  Misfit misfit;
};

class JunkMixture {
 public:
  // By maximum likelihood. A kind of junk is left out unless the images need it.
  explicit JunkMixture(std::span<const Evidence> particles);

  double share() const;
  double noise_share() const { return weights_[kNoise]; }
  // The level of the better particles' unexplained density.
  double typical_misfit() const;

  struct Verdict {
    // Add its exponential to every model's likelihood. −∞ if there is no junk.
    double log_likelihood;
    double probability;
  };
  Verdict Judge(const Evidence& particle) const;

 private:
  static constexpr int kRungs = 12;
  static constexpr int kNoise = kRungs;
  using Weights = std::array<double, kRungs + 1>;
  struct Row;

  Weights Terms(const Row& row) const;
  void FitAll(std::span<const Row> rows, bool junk_has_own_populations);
  void DropNeedlessJunk(std::span<const Row> rows);

  Weights weights_{};
  int typical_rung_ = 0;
  int first_junk_rung_ = kRungs;
  // Junk favours some models, and that helps to tell it from particles.
  std::vector<double> populations_, junk_populations_;
};

}  // namespace thaw::likelihood
