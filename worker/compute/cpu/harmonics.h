#pragma once

// The exhaustive coarse search. A template is kept as angular harmonics, so its correlation at
// in-plane angle ψ is Σₙ Aₙ cos nψ + Bₙ sin nψ, and each Aₙ and Bₙ is a short dot product. Here the
// lanes are sixteen views.

#include <span>
#include <vector>

#include "worker/compute/lanes.h"
#include "worker/physics/priors.h"

namespace thaw::cpu {

struct HarmonicTemplates {
  int coefficient_count() const { return harmonic_end.back(); }
  int view_blocks() const { return log_weight.size(); }

  // The complex coefficients of harmonic n end at harmonic_end[n]. The count of harmonics is even.
  std::vector<int> harmonic_end;
  // In-plane angles are (j + ½) · 2π / turns, with `turns` a multiple of four.
  int turns = 0;
  std::vector<float> waves;           // [j < turns/4][n][cos, sin]
  AlignedVector<Lanes> coefficients;  // [view block][coefficient][real, imaginary]
  AlignedVector<Lanes> ring_power;    // [view block][ring]
  AlignedVector<Lanes> log_weight;    // [view block]: prior of one cell; −∞ where there is no view.
};

struct HarmonicImage {
  std::vector<float> coefficients;  // [shift][coefficient][real, imaginary]
  std::vector<float> ring_weight;
  std::span<const float> shift_log_weight;
};

struct CoarseScores {
  AlignedVector<Lanes> log_mass;      // [view block][turn][shift]
  AlignedVector<Lanes> log_row_mass;  // [view block][turn]: summed over shifts.
  float peak_log_likelihood = 0;
};

void ScoreAllPoses(const HarmonicTemplates& templates, const HarmonicImage& image,
                   std::span<const ContrastComponent> contrast, CoarseScores& scores);

}  // namespace thaw::cpu
