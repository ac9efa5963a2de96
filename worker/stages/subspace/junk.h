#pragma once

// Tells images that do not show the molecule from those that do, by the consensus alone: junk with
// consistent poses would otherwise become a component, and then be explained by it.
//
// An image is a · (the mean's projection) + noise + a random object with τ times the mean's power
// spectrum. Two numbers measure a and τ: the image's product with the projection, and the power
// that is left at the frequencies where the mean is strong. The latter is taken relative to the
// typical particle's, which allows for the noise and for the molecule's own variation. The shares
// of a grid of (a, τ) are fitted by expectation-maximisation. Junk is a = 0, or τ > a²/2.

#include <span>
#include <vector>

#include "worker/stages/subspace/pass.h"

namespace thaw::subspace {

struct JunkGauge {
  // `mean` is as in Basis, and `slices` stand for the CTFs.
  static JunkGauge For(const Frame& frame, Map mean, const Survey& survey, const Slices& slices);

  Basis basis;  // The mean, and the same times the emphasis.
  // By |k|²: the weight of a frequency in what is left, and the mean's whitened power.
  std::vector<float> emphasis, signal;
};
THAW_FIELDS(JunkGauge, basis, emphasis, signal)

// Of one image. All zero if it is blank.
struct JunkEvidence {
  float contrast = 0, precision = 0;
  float leftover = 0;
  float leftover_per_excess = 0, variance_per_excess = 0;  // What τ = 1 adds.
};

// `pass` has the gauge's basis.
absl::StatusOr<std::vector<JunkEvidence>> MeasureJunk(const JunkGauge& gauge, Pass& pass,
                                                      const Slices& slices);

struct JunkVerdict {
  float probability = 0;
  float fit = 0;  // The expected a / √(a² + τ): how its signal correlates with the mean's.

  bool is_junk() const { return probability > 0.5F; }
};

struct JunkModel {
  // Has no junk at all unless the images call for it.
  static JunkModel Learn(std::span<const JunkEvidence> images);

  // NaN for a blank image.
  JunkVerdict Judge(const JunkEvidence& image) const;

  double typical_leftover = 0;
  double spread = 0;           // Of its logarithm.
  std::vector<double> shares;  // Of the grid's cells.
};
THAW_FIELDS(JunkModel, typical_leftover, spread, shares)

}  // namespace thaw::subspace
