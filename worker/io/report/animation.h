#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace thaw::report {

// An animated PNG that loops, and rests on its last frame so that its sense can be seen. Each frame
// is as for GreyPng. A viewer that knows no animation shows the first.
absl::StatusOr<std::string> GreyAnimation(std::span<const float> frames, int width, int height,
                                          float black, float white);

}  // namespace thaw::report
