#include "worker/stages/manifold/motion.h"

#include <algorithm>
#include <cmath>

#include "proto/status_macros.h"

namespace thaw::manifold {
namespace {

constexpr int kFramesPerBlock = 5;
constexpr float kSmoothness = 1.5F;
constexpr int kFlowSteps = 30;  // They do the work of the paper's 200.
constexpr double kDroppedArrows = 0.85;
constexpr int kCellPixels = 4;
constexpr float kLargestEntry = 0.2F;

// A binomial filter of five values that lie `step` apart. The ends stay as they are.
void BlurAlong(std::span<const float> from, int64_t step, std::span<float> to) {
  const int64_t end = std::ssize(from) - 2 * step;
  std::copy_n(from.begin(), 2 * step, to.begin());
  std::copy_n(from.begin() + end, 2 * step, to.begin() + end);
#pragma omp simd
  for (int64_t i = 2 * step; i < end; ++i) {
    to[i] = (from[i - 2 * step] + from[i + 2 * step] + 4 * (from[i - step] + from[i + step]) +
             6 * from[i]) /
            16;
  }
}

template <size_t kSize>
float DotOf(const std::array<float, kSize>& a, const std::array<float, kSize>& b) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t i = 0; i < kSize; ++i) sum += a[i] * b[i];
  return sum;
}

}  // namespace

std::vector<float> BlockMeans(int size, std::span<const float> frames) {
  const int64_t pixels = size * size, blocks = std::ssize(frames) / pixels / kFramesPerBlock;
  std::vector<float> means(blocks * pixels);
  for (int64_t frame = 0; frame < blocks * kFramesPerBlock; ++frame) {
    float* mean = &means[frame / kFramesPerBlock * pixels];
    const float* own = &frames[frame * pixels];
#pragma omp simd
    for (int i = 0; i < pixels; ++i) mean[i] += own[i] * (1.0F / kFramesPerBlock);
  }
  return means;
}

absl::StatusOr<std::vector<Arrow>> FlowOf(const Manifolds& loops, int size,
                                          std::span<const float> blocks) {
  const int pixels = size * size, middle = size / 2;
  std::vector<float> blurred(blocks.size()), work(pixels);
  for (size_t first = 0; first < blocks.size(); first += pixels) {
    BlurAlong(blocks.subspan(first, pixels), 1, work);
    BlurAlong(work, size, std::span(blurred).subspan(first, pixels));
  }
  double sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum, squares)
  for (size_t i = 0; i < blurred.size(); ++i) {
    sum += blurred[i];
    squares += blurred[i] * blurred[i];
  }
  // Scaling the smoothness is the same as scaling the frames.
  const double variance = squares / blurred.size() - std::pow(sum / blurred.size(), 2);
  if (!(variance > 1e-30)) return std::vector<Arrow>();
  THAW_ASSIGN_OR_RETURN(const std::vector<float> flow,
                        loops.Flow(size, blurred, kSmoothness * variance, kFlowSteps));

  const auto length2 = [&](int i) {
    return flow[i] * flow[i] + flow[pixels + i] * flow[pixels + i];
  };
  for (int i = 0; i < pixels; ++i) work[i] = length2(i);
  const auto edge = work.begin() + std::lround(kDroppedArrows * pixels);
  std::ranges::nth_element(work, edge);
  std::vector<Arrow> arrows;
  arrows.reserve(work.end() - edge);
  for (int i = 0; i < pixels; ++i) {
    if (length2(i) <= *edge) continue;
    const int x = i % size - middle, y = i / size - middle;
    arrows.emplace_back(x, y, std::sqrt(length2(i)),
                        std::atan2(flow[pixels + i], flow[i]) / (2 * kPi));
  }
  return arrows;
}

Hog::Hog(std::span<const Arrow> arrows, int size, const PlaneMap& map, bool reversed) {
  const int side = size / kCellPixels, middle = size / 2;
  const float hand = map.mirrors() ? -1 : 1, corner = middle + 0.5F;
  // Two whole turns keep the sum positive.
  const float turned = std::atan2(map.yx, map.xx) / (2 * kPi) + (reversed ? 2.5F : 2);
  std::vector<std::array<float, kBins>> cells(side * side);
  std::vector<uint8_t> used(cells.size());
  for (const Arrow& arrow : arrows) {
    const float x = (map.xx * arrow.x + map.xy * arrow.y + corner) / kCellPixels;
    const float y = (map.yx * arrow.x + map.yy * arrow.y + corner) / kCellPixels;
    if (x < 0 || y < 0 || x >= side || y >= side) continue;
    const int cell = static_cast<int>(y) * side + static_cast<int>(x);
    const float at = (turned + hand * arrow.turns) * kBins;
    const unsigned bin = at;
    cells[cell][bin % kBins] += arrow.length * (bin + 1 - at);
    cells[cell][(bin + 1) % kBins] += arrow.length * (at - bin);
    used[cell] = 1;
  }
  for (int place = 0; place < side * (side - 1); ++place) {
    if (place % side == side - 1) continue;
    const std::array four = {place, place + 1, place + side, place + side + 1};
    if (std::ranges::none_of(four, [&](int cell) { return used[cell]; })) continue;
    places_.push_back(place);
    Block& block = blocks_.emplace_back();
    for (int i = 0; i < 4; ++i) std::ranges::copy(cells[four[i]], &block[i * kBins]);
    for (const float ceiling : {kLargestEntry, 1.0F}) {
      const float factor = 1 / std::sqrt(DotOf(block, block) + 1e-30F);
      for (float& entry : block) entry = std::min(entry * factor, ceiling);
    }
  }
}

double Hog::DistanceTo(const Hog& other) const {
  double product = 0;
  for (size_t i = 0, j = 0; i < places_.size() && j < other.places_.size();) {
    const int mine = places_[i], theirs = other.places_[j];
    if (mine == theirs) product += DotOf(blocks_[i], other.blocks_[j]);
    i += mine <= theirs;
    j += theirs <= mine;
  }
  return std::sqrt(std::max(0.0, places_.size() + other.places_.size() - 2 * product));
}

}  // namespace thaw::manifold
