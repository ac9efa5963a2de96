#include "worker/stages/micrographs/thumbnail.h"

#include <algorithm>
#include <cmath>

#include "worker/io/report/report.h"

namespace thaw::micrographs {

Window WholeOf(const Plane& micrograph, int pixels) {
  const int binning = (std::max(micrograph.width, micrograph.height) + pixels - 1) / pixels;
  return {0, 0, std::max(binning, micrograph.width), std::max(binning, micrograph.height), binning};
}

Plane Thumbnail(const Plane& micrograph, const Window& window) {
  Plane small(window.width / window.binning, window.height / window.binning);
  std::vector<int> counts(small.width);
  for (int row = 0; row < small.height; ++row) {
    std::ranges::fill(counts, 0);
    float* sums = small.row(row);
    const int top = window.top + row * window.binning;
    for (int y = std::max(0, top); y < std::min(micrograph.height, top + window.binning); ++y) {
      for (int column = 0; column < small.width; ++column) {
        const int left = window.left + column * window.binning;
        for (int x = std::max(0, left); x < std::min(micrograph.width, left + window.binning);
             ++x) {
          sums[column] += micrograph.row(y)[x];
          ++counts[column];
        }
      }
    }
    for (int column = 0; column < small.width; ++column) {
      sums[column] = counts[column] > 0 ? sums[column] / counts[column] : NAN;
    }
  }
  return small;
}

Contrast ContrastOf(const Plane& thumbnail) {
  std::vector<float> values;
  for (size_t i = 0; i < thumbnail.values.size(); i += 7) {
    if (std::isfinite(thumbnail.values[i])) values.push_back(thumbnail.values[i]);
  }
  if (values.empty()) return {};
  std::ranges::sort(values);
  return {values[values.size() / 200], values[values.size() - 1 - values.size() / 200]};
}

absl::StatusOr<std::string> Png(const Plane& thumbnail, const Contrast& contrast,
                                const Window& window, std::span<const Dot> dots) {
  const auto [black, white] = contrast;
  if (dots.empty()) return report::GreyPng(thumbnail.values, thumbnail.width, black, white);
  std::vector<float> channels(3 * thumbnail.values.size());
  for (size_t i = 0; i < channels.size(); ++i)
    channels[i] = (thumbnail.values[i / 3] - black) / (white - black);
  for (const Dot& dot : dots) {
    const int x = std::floor((dot.x + 0.5F - window.left) / window.binning);
    const int y = std::floor((dot.y + 0.5F - window.top) / window.binning);
    if (x < 0 || y < 0 || x >= thumbnail.width || y >= thumbnail.height) continue;
    for (int part = 0; part < 3; ++part) {
      channels[3 * (y * thumbnail.width + x) + part] =
          (dot.colour >> (16 - 8 * part) & 255) / 255.0F;
    }
  }
  return report::ColourPng(channels, thumbnail.width);
}

}  // namespace thaw::micrographs
