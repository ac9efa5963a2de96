#pragma once

// A micrograph on coarser pixels and in standard units, for fitting and aligning.

#include <vector>

#include "absl/status/statusor.h"
#include "worker/compute/cpu/plane_loops.h"
#include "worker/compute/planes.h"

namespace thaw {

struct WorkingImage {
  // (micrograph − mean) / unit. The unit is negative, so that dark matter becomes positive.
  Plane plane;
  float pixel_angstrom = 0;
  float mean = 0;
  float unit = 0;  // 0 if the micrograph is blank.
  // In its pixels: the part that neither an edge nor a faded border disturbs.
  cpu::Bounds bounds;
  // For each column and row of the micrograph, 1 unless earlier processing has faded the border.
  std::vector<float> column_gains, row_gains;
};

// Crops the spectrum, to pixels of at most `coarsest_angstrom` unless they are larger already.
// Values that are not finite count as the mean, and hot pixels are clipped.
absl::StatusOr<WorkingImage> Reduce(const Planes& planes, const Plane& micrograph,
                                    double pixel_angstrom, double coarsest_angstrom);

}  // namespace thaw
