#pragma once

// Learns density that no model has, such as a micelle or glycans, from what the projections leave
// unexplained. It is smooth, and confined to where no model has density: otherwise it could move
// every model along the path.

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/compute/slice_samples.h"
#include "worker/stages/likelihood/model_grids.h"

namespace thaw::likelihood {

// A particle's residual, centred and whitened. Its transfer includes the contrast.
struct Leftover {
  Rotation rotation;
  std::vector<SliceSample> samples;
  double signal2 = 0;  // Of its projection, in units of the noise.
};

SliceFrequencies BackgroundFrequencies(const Settings& settings, const Survey& survey,
                                       double band_per_angstrom);

struct BackgroundFit {
  std::vector<float> density;  // As in ModelFit. Empty unless two half sets agree on some.
  // Its power in the images, and that of its change, over the projections'.
  double share = 0;
  double change = 0;
};

// The leftovers are those of the survey's own fit. The listed models stand for all.
absl::StatusOr<BackgroundFit> FitBackground(const Settings& settings, const Models& models,
                                            const Survey& survey, std::span<const int> listed,
                                            const SliceFrequencies& frequencies,
                                            std::span<const Leftover* const> particles);

}  // namespace thaw::likelihood
