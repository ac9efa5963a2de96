#pragma once

// What moves in a movie, and which way: its optical flow, and the flow's signed histogram of
// oriented gradients (HOG; Dalal and Triggs 2005), as in Maji et al. (2020).

#include <array>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/compute/manifolds.h"
#include "worker/stages/manifold/directions.h"

namespace thaw::manifold {

// In pixels, from the image's middle.
struct Arrow {
  float x = 0, y = 0, length = 0;
  float turns = 0;  // From +x toward +y.
};

// The means of whole blocks of five square frames. There must be two.
std::vector<float> BlockMeans(int size, std::span<const float> frames);

// The longest 15% of the summed Horn–Schunck flow between the blocks, once they are blurred and
// scaled to unit variance.
absl::StatusOr<std::vector<Arrow>> FlowOf(const Manifolds& loops, int size,
                                          std::span<const float> blocks);

// Cells of 4 × 4 pixels and nine bins, in overlapping blocks of 2 × 2 cells. Each block is scaled
// to unit length, clipped at 0.2 and scaled again.
class Hog {
 public:
  // Of the arrows as `map` moves them, or of those of the reversed movie.
  Hog(std::span<const Arrow> arrows, int size, const PlaneMap& map = {}, bool reversed = false);

  double DistanceTo(const Hog& other) const;

 private:
  static constexpr int kBins = 9;
  using Block = std::array<float, 4 * kBins>;

  // Those that are not empty, in order.
  std::vector<int> places_;
  std::vector<Block> blocks_;
};

}  // namespace thaw::manifold
