#pragma once

// Micrographs at a size for the report.

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "worker/compute/planes.h"

namespace thaw::micrographs {

// A part of a micrograph, in its pixels, and how many of them a thumbnail's pixel averages along
// each axis. What lies outside the micrograph shows as its mean.
struct Window {
  int left = 0, top = 0, width = 0, height = 0, binning = 1;
};

// The whole, at no more than `pixels` along its longer side.
Window WholeOf(const Plane& micrograph, int pixels);

Plane Thumbnail(const Plane& micrograph, const Window& window);

struct Contrast {
  float black = 0, white = 1;
};
Contrast ContrastOf(const Plane& thumbnail);

struct Dot {
  float x = 0, y = 0;  // In the micrograph's pixels.
  int colour = 0;      // 0xRRGGBB.
};

absl::StatusOr<std::string> Png(const Plane& thumbnail, const Contrast& contrast,
                                const Window& window = {}, std::span<const Dot> dots = {});

}  // namespace thaw::micrographs
