#pragma once

// Pictures of maps.

#include <string>

#include "absl/status/statusor.h"
#include "worker/io/report/report.h"
#include "worker/physics/volume.h"

namespace thaw::report {

enum class Shades {
  kDensity,  // From the least value to the greatest.
  kSigned,   // Zero is middle grey.
};

// Slices across z, y and x on one scale, each through the map's strongest plane. In each the
// first remaining axis runs to the right, and the second upward.
absl::StatusOr<Gallery::Item> Slices(const Volume& map, std::string caption,
                                     Shades shades = Shades::kDensity);

}  // namespace thaw::report
