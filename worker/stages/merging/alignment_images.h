#pragma once

// Exposures as the alignment sees them: reduced, whitened, and rid of the detector's fixed pattern.

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/stages/merging/affine_step.h"

namespace thaw::merging {

using ReadExposure = std::function<absl::StatusOr<Plane>(int index)>;

struct Level {
  float mean = 0;
  // The noise's standard deviation near the Nyquist frequency, where there is next to no signal.
  float noise = 0;
};

// Planes of one size, padded with zeros.
struct AlignmentImages {
  // The same at half the sampling. Pixel j lies at 2j.
  AlignmentImages Coarser() const;

  std::vector<Plane> planes;
  Extent extent;
  double pixel_angstrom = 0;
};

struct Prepared {
  AlignmentImages images;
  std::vector<Level> levels;  // Of the exposures as they were read. A blank one has no noise.
};

// Reduces `count` exposures of one size to about `pixels` along their longer side.
absl::StatusOr<Prepared> Prepare(const Planes& planes, const ReadExposure& read, int count,
                                 double pixel_angstrom, int pixels);

// Filters the image and clears the padding again.
absl::Status FilterInPlace(const Planes& planes, const RadialGain& gain, const Extent& extent,
                           Plane& plane);

// Filters all the images by the root of the weight that maximises the likelihood of an alignment,
// as these two aligned images show it. That follows the CTFs, the specimen and the damage.
absl::Status WeighByCoherence(const Planes& planes, const Plane& first, const Plane& second,
                              AlignmentImages& images);

// The shift, in whole pixels, at which image(x + shift) best matches the reference.
struct Peak {
  int x = 0, y = 0;
  double significance = 0;  // In standard deviations of the correlation.
};
Peak BestShift(const Plane& reference, const Plane& image);

}  // namespace thaw::merging
